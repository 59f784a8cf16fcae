"""An HTTP server that needs its token, and refuses what other web sites ask."""

import contextlib
import hmac
import re
import socket
import socketserver
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import msgspec

from foveate.edge import secrets
from foveate.edge.errors import FoveateError
from foveate.edge.outputs.urls import is_loopback
from foveate.edge.progress import log

MAX_CLIENTS, MAX_BODY_BYTES, SHORTEST_TOKEN = 32, 2**15, 8
SIGN_IN, SIGNED_IN_S = "/sign-in", 30 * 86400
JSON, JPEG = "application/json", "image/jpeg"
KINDS = {"html": "text/html; charset=utf-8", "css": "text/css", "js": "text/javascript"}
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


def as_json(content: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), JSON, status)


def assets_of(package: str) -> dict[str, Response]:
    """Its `assets` folder, in which `page.html` is the front page."""
    found = {
        f"/{file.name}": Response(file.read_bytes(), kind)
        for file in files(package).joinpath("assets").iterdir()
        if (kind := KINDS.get(file.name.rpartition(".")[2]))
    }
    return {"/": found.pop("/page.html"), **found}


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

    def _is_token(self, *offers: str) -> bool:
        wanted = self.server.token.encode()
        return any(hmac.compare_digest(o.encode(errors="replace"), wanted) for o in offers)

    def _is_signed_in(self) -> bool:
        cookie = re.search(rf"\b{self.server.cookie}=([^;]*)", self.headers.get("Cookie", ""))
        bearer = self.headers.get("Authorization", "").removeprefix("Bearer ")
        return not self.server.token or self._is_token(bearer, unquote(cookie[1]) if cookie else "")

    def _answer(self) -> Response:
        url = urlsplit(self.path)
        query, length = dict(parse_qsl(url.query)), int(self.headers.get("Content-Length", 0))
        if not 0 <= length <= MAX_BODY_BYTES:
            return Response(b"That request is too large.", status=413)
        body = self.rfile.read(length)
        if self._is_foreign(url.path):
            return Response(b"Only the page itself may ask for this.", status=403)
        # No form on another site can send this type.
        if self.command == "POST" and self.headers.get_content_type() != JSON:
            return Response(b"Send application/json.", status=415)
        if (self.command, url.path) == ("POST", SIGN_IN):
            if self._is_token(typed := msgspec.json.decode(body, type=str), typed.strip()):
                return self._with_cookie(Response(b"{}", JSON))
            return Response(b"That token is wrong.", status=401)
        # A token that is pasted into a link may hold +, & or %, with nothing escaped.
        pasted = url.query.partition("token=")[2]
        has_token = bool(pasted) and self._is_token(query.get("token", ""), pasted, unquote(pasted))
        response = self._route(url.path, query, body, has_token or self._is_signed_in())
        return self._with_cookie(response) if has_token else response

    def _route(self, path: str, query: dict[str, str], body: bytes, is_allowed: bool) -> Response:
        if self.command == "GET" and (asset := self.server.assets.get(path)):
            # The page itself shows nothing until its form has been given the token.
            return asset if is_allowed or path != "/" else asset._replace(status=401)
        if not is_allowed:
            return Response(b"This needs its token. `foveate view` gives the link.", status=401)
        if not (route := self.server.routes.get((self.command, path))):
            return Response(b"There is no such page.", status=404)
        return route(query, body)

    def _with_cookie(self, response: Response) -> Response:
        cookie = f"{self.server.cookie}={quote(self.server.token)}; Max-Age={SIGNED_IN_S}"
        headers = {**response.headers, "Set-Cookie": f"{cookie}; HttpOnly; SameSite=Strict"}
        return response._replace(headers=headers)

    def do_GET(self) -> None:
        try:
            response = self._answer()
        except (FoveateError, ValueError, msgspec.DecodeError) as error:
            response = Response(str(error).encode(errors="replace"), status=400)
        except (ConnectionError, TimeoutError):
            raise
        except Exception as error:
            self.server.handle_error(self.request, self.client_address)
            cause = error.strerror if isinstance(error, OSError) else None
            said = secrets.hide(f"foveate failed: {cause or 'its log says why'}.")
            response = Response(said.encode(errors="replace"), status=500)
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

    def __init__(
        self, address: str, token: str | None, routes: Routes, assets: Mapping[str, Response] = {}
    ) -> None:
        """`assets` need no token."""
        self.assets, self._reported = assets, set[str]()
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
        """Each fault is logged once, since the page asks again. A viewer that leaves is none."""
        has_left = isinstance(sys.exc_info()[1], ConnectionError | TimeoutError) or self._closing
        if not has_left and (fault := traceback.format_exc()) not in self._reported:
            self._reported.add(fault)
            for line in ["The page's server failed to answer a request.", *fault.splitlines()]:
                log.error("%s", line)

    def close(self) -> None:
        self._closing = True
        for connection in (self.socket, *self._clients):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)  # wakes its thread
        self._thread.join(1)
        self.socket.close()
