"""A label as one part of a path or of an MQTT topic."""

from urllib.parse import quote

RESERVED = frozenset('/\\+#%$:*?"<>|')
MAX_BYTES = 180


def escaped(label: str) -> str:
    """Percent-encodes what either would obey. Letters of any script stay as they are."""
    text = "".join(quote(c, safe="") if c in RESERVED or not c.isprintable() else c for c in label)
    text = f"%2E{text[1:]}" if text.startswith(".") else text
    return text.encode()[:MAX_BYTES].decode(errors="ignore") or "%00"
