"""Users' text as one part of a path or of an MQTT topic, or as a spreadsheet's cell."""

from urllib.parse import quote

RESERVED = frozenset('/\\+#%$:*?"<>|')
MAX_BYTES = 180


def escaped(label: str) -> str:
    """Percent-encodes what either would obey. Letters of any script stay as they are."""
    text = "".join(quote(c, safe="") if c in RESERVED or not c.isprintable() else c for c in label)
    text = f"%2E{text[1:]}" if text.startswith(".") else text
    return text.encode()[:MAX_BYTES].decode(errors="ignore") or "%00"


def as_cell(text: str | None) -> str | None:
    """A spreadsheet would run what begins like a formula."""
    return f"'{text}" if text and text[0] in "=+-@\t\r" else text
