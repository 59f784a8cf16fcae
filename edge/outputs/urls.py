"""The addresses of receivers."""

import ipaddress
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from foveate.edge import secrets
from foveate.edge.errors import FoveateError


class Url(NamedTuple):
    scheme: str
    host: str
    port: int | None
    login: tuple[str, str] | None
    path: str
    without_login: str


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def parse_url(text: str, schemes: tuple[str, ...], example: str) -> Url:
    """The message never repeats the text, in which a password might not be recognisable."""
    fault = FoveateError(f"Cannot read that address. Write it like {example}.")
    try:
        parts = urlsplit(secrets.with_escaped_login(secrets.expand(text.strip())))
        port = parts.port
    except ValueError:
        raise fault from None
    if parts.scheme not in schemes or not parts.hostname or parts.fragment:
        raise fault
    login = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return Url(parts.scheme, parts.hostname, port, login, unquote(parts.path), bare)
