"""An HTTP server that needs its token, and refuses what other web sites ask."""

import contextlib
import hmac
import ipaddress
import re
import socket
import socketserver
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import msgspec

from foveate.edge import secrets
from foveate.edge.errors import FoveateError

MAX_CLIENTS, MAX_BODY_BYTES, SHORTEST_TOKEN = 32, 4096, 8
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; "
    "frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Response(NamedTuple):
    content: bytes
    kind: str = "text/plain; charset=utf-8"
    status: int = 200
    headers: Mapping[str, str] = {}


Routes = Mapping[tuple[str, str], Callable[[dict[str, str], bytes], Response]]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def parse_address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[?([^\s/]*?)\]?:)?([0-9]{1,5})", text.strip())
    if not match or int(match[2]) > 65535:
        raise FoveateError(f"Cannot read {text!r} as an address. Write 8471 or 0.0.0.0:8471.")
    return match[1] or "127.0.0.1", int(match[2])


class _Handler(BaseHTTPRequestHandler):
    server: "Server"
    protocol_version, timeout, disable_nagle_algorithm = "HTTP/1.1", 10, True

    def log_message(self, format: str, *args: Any) -> None:
        """A request's line may hold the token."""

    def _is_foreign(self, path: str) -> bool:
        """Whether another web site made the browser ask."""
        host, origin = self.headers.get("Host", ""), self.headers.get("Origin")
        # Without a token, a name that an attacker points at this machine must not do.
        if not self.server.token and not is_loopback(urlsplit(f"//{host}").hostname or ""):
            return True
        if origin and urlsplit(origin).netloc != host:
            return True
        is_link = path == "/" and self.headers.get("Sec-Fetch-Dest") == "document"
        return self.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not is_link

    def _has_token(self, query: dict[str, str]) -> bool:
        cookie = re.search(rf"\b{self.server.cookie}=([^;]*)", self.headers.get("Cookie", ""))
        bearer = self.headers.get("Authorization", "").removeprefix("Bearer ")
        offers = query.get("token", ""), bearer, unquote(cookie[1]) if cookie else ""
        wanted = self.server.token.encode()
        return any(hmac.compare_digest(o.encode(errors="replace"), wanted) for o in offers)

    def _answer(self) -> Response:
        url = urlsplit(self.path)
        query, length = dict(parse_qsl(url.query)), int(self.headers.get("Content-Length", 0))
        if not 0 <= length <= MAX_BODY_BYTES:
            return Response(b"That request is too large.", status=413)
        body = self.rfile.read(length)
        if self._is_foreign(url.path):
            return Response(b"Only the page itself may ask for this.", status=403)
        if self.server.token and not self._has_token(query):
            return Response(b"This needs its token. `foveate view` gives the link.", status=401)
        if not (route := self.server.routes.get((self.command, url.path))):
            return Response(b"There is no such page.", status=404)
        # No form on another site can send this type.
        if self.command == "POST" and self.headers.get_content_type() != "application/json":
            return Response(b"Send application/json.", status=415)
        response = route(query, body)
        if self.server.token and "token" in query:
            cookie = f"{self.server.cookie}={quote(self.server.token)}; HttpOnly; SameSite=Strict"
            response = response._replace(headers={**response.headers, "Set-Cookie": cookie})
        return response

    def do_GET(self) -> None:
        try:
            response = self._answer()
        except (FoveateError, ValueError, msgspec.DecodeError) as error:
            response = Response(str(error).encode(), status=400)
        self.close_connection |= response.status >= 400
        self.send_response(response.status)
        sizes = {"Content-Type": response.kind, "Content-Length": str(len(response.content))}
        for name, value in {**HEADERS, **sizes, **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.content)

    do_POST = do_GET


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, address: str, token: str | None, routes: Routes) -> None:
        host, port = parse_address(address)
        self.token, self.routes = secrets.expand(token or ""), routes
        if (token or not is_loopback(host)) and len(self.token) < SHORTEST_TOKEN:
            raise FoveateError(
                f"Listening on {host} needs a token of {SHORTEST_TOKEN} characters or more. "
                "Set FOVEATE_TOKEN."
            )
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise FoveateError(f"Cannot listen on {address}: {error.strerror}.") from None
        port = self.server_address[1]
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        self.cookie, self._clients, self._closing = f"foveate{port}", set[Any](), False
        self._thread = threading.Thread(target=self._serve, name="http", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        while not self._closing:
            self.handle_request()  # unlike serve_forever, it never wakes for nothing

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self._clients.add(request)
        return len(self._clients) <= MAX_CLIENTS

    def shutdown_request(self, request: Any) -> None:
        self._clients.discard(request)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A viewer that leaves in the middle of a reply is nothing to report."""

    def close(self) -> None:
        self._closing = True
        for connection in (self.socket, *self._clients):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)  # wakes its thread
        self._thread.join(1)
        self.socket.close()
