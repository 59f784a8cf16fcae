"""Passwords come from the environment, and are kept out of everything that is shown."""

import os
import re
from urllib.parse import quote, unquote

from foveate.edge.errors import FoveateError

HIDDEN = "***"
SHORTEST_SOUGHT = 4  # shorter ones would match ordinary words
VARIABLE = re.compile(r"\$\{(\w+)\}")
# Up to the last @, since people paste passwords that hold /, @ and spaces unescaped.
_LOGIN = re.compile(r"(:/+[^:/\s]*:)(.*)(@)")
_LOGIN_IN_PROSE = re.compile(r"(:/+[^:/\s]*:)(\S*)(@)")
_NAMED = re.compile(
    r"""(\b[\w-]*(?:pass|pwd|pw|token|key|secret|auth|sig)[\w-]*=)("[^"]*"|[^&\s]+)()""", re.I
)
_known: set[str] = set()


def expand(text: str) -> str:
    """Replaces each ${NAME}. In a URL's login it is escaped, so any password will do."""
    start, end = text.find("://"), text.rfind("@")

    def value(match: re.Match[str]) -> str:
        if (found := os.environ.get(match[1])) is None:
            raise FoveateError(f"The environment variable {match[1]} is not set.")
        _known.add(found)
        return quote(found, safe="") if 0 <= start < match.start() < end else found

    expanded = VARIABLE.sub(value, text)
    _known.update(match[2] for match in _LOGIN.finditer(expanded))
    _known.update([unquote(secret) for secret in _known])
    return expanded


def without_secrets(address: str) -> str:
    """An address as it may be shown: a URL or a GStreamer pipeline."""
    return _NAMED.sub(rf"\1{HIDDEN}", _LOGIN.sub(rf"\1{HIDDEN}\3", address))


def hide(text: str) -> str:
    """Any message, without the passwords that `expand` has met and those inside URLs."""
    for secret in sorted(_known, key=len, reverse=True):
        if len(secret) >= SHORTEST_SOUGHT:
            text = text.replace(secret, HIDDEN)
    return _LOGIN_IN_PROSE.sub(rf"\1{HIDDEN}\3", text)
