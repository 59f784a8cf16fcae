"""Posts each event as JSON."""

import base64
import urllib.error
import urllib.request

import msgspec

from foveate.edge.outputs.outbox import Refused
from foveate.edge.outputs.urls import parse_url
from foveate.edge.records import Event

TIMEOUT_S = 5
WORTH_RETRYING = (408, 429)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would drop the event's body, and could send the login elsewhere."""

    def redirect_request(self, *_: object) -> None:
        return None


class Webhook:
    def __init__(self, address: str) -> None:
        self._url = parse_url(address, ("http", "https"), "https://example.org/hook")
        self.address = self._url.without_login
        self._headers = {"Content-Type": "application/json", "User-Agent": "foveate"}
        if login := self._url.login:
            encoded = base64.b64encode(":".join(login).encode()).decode()
            self._headers["Authorization"] = f"Basic {encoded}"
        self._opener = urllib.request.build_opener(_NoRedirects)

    def post(self, event: Event) -> None:
        """Errors name the host alone, since a hook's path is often its secret."""
        url = self._url
        request = urllib.request.Request(
            url.without_login, msgspec.json.encode(event), self._headers
        )
        try:
            self._opener.open(request, timeout=TIMEOUT_S).close()
        except urllib.error.HTTPError as error:
            error.close()
            kind = OSError if error.code >= 500 or error.code in WORTH_RETRYING else Refused
            raise kind(f"{url.host} answered {error.code}") from None
        except OSError as error:
            raise OSError(f"{url.host}: {getattr(error, 'reason', error)}") from None
        except Exception as error:  # http.client's own messages repeat the path
            raise Refused(f"{url.host}: {type(error).__name__}") from None
