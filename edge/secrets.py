"""Passwords come from the environment, and are kept out of everything that is shown."""

import re
from urllib.parse import quote, unquote, unquote_to_bytes

from foveate.edge.errors import FoveateError
from foveate.edge.files import VARIABLE, variable

HIDDEN = "***"
SHORTEST_SOUGHT = 4  # shorter ones would match ordinary words
# Up to the last @, since people paste passwords that hold /, @ and spaces unescaped.
_LOGIN = re.compile(r"(:/+[^:/\s]*:)(.*)(@)")
_LOGIN_IN_PROSE = re.compile(r"(:/+[^:/\s]*:)(\S*)(@)")
_NAMED = re.compile(
    r"""(\b[\w-]*(?:pass|pwd|pw|token|key|secret|auth|sig)[\w-]*=)("[^"]*"|[^&\s]+)()""", re.I
)
_URL_LOGIN = re.compile(r"(\w+://)([^:/\s]*):(.*)@", re.DOTALL)
# Before its last @, such an address already names a host, and then a path or a query.
_TWO_READINGS = re.compile(r"\w+://([^/?#]*@[\w.-]+(:\d+)?|[^/?#]*:\d+|[\w.-]+(?=\?))[/?].*@")
_known: set[str] = set()


def expand(text: str) -> str:
    """Replaces each ${NAME}. In a URL's login it is escaped, so any password will do."""
    start, end = text.find("://"), text.rfind("@")

    def value(match: re.Match[str]) -> str:
        found = variable(match[1])
        if not found.startswith("/"):  # a folder, such as ${HOME}, is no secret
            _known.add(found)
        return quote(found, safe="") if 0 <= start < match.start() < end else found

    expanded = VARIABLE.sub(value, text)
    _known.update(match[2] for match in _LOGIN.finditer(expanded))
    _known.update(match[2].strip('"') for match in _NAMED.finditer(expanded))
    _known.update([unquote(secret) for secret in _known])
    return expanded


def with_escaped_login(url: str) -> str:
    """So that every library finds the host after the last @, as we do when we show it."""
    if _TWO_READINGS.match(url):
        raise FoveateError(
            "That address has an @ after a / or a ?, so its host is unclear. In a password, write "
            "/ as %2F and ? as %3F, or use ${NAME}. Elsewhere, write @ as %40."
        )
    if not (login := _URL_LOGIN.match(url)):
        return url
    user, password = (quote(unquote_to_bytes(part), safe="") for part in (login[2], login[3]))
    _known.add(password)
    return f"{login[1]}{user}:{password}@{url[login.end() :]}"


def without_secrets(address: str) -> str:
    """An address as it may be shown: a URL or a GStreamer pipeline."""
    return _NAMED.sub(rf"\1{HIDDEN}", _LOGIN.sub(rf"\1{HIDDEN}\3", address))


def hide(text: str) -> str:
    """Any message, without the passwords that `expand` has met and those inside URLs."""
    for secret in sorted(_known, key=len, reverse=True):
        if len(secret) >= SHORTEST_SOUGHT:
            text = text.replace(secret, HIDDEN)
    return _LOGIN_IN_PROSE.sub(rf"\1{HIDDEN}\3", text)
