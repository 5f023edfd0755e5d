"""Who may use the console. Every request and WebSocket passes through here."""

import hashlib
import hmac
import ipaddress
import re
import socket
from collections.abc import Callable
from urllib.parse import quote

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recorder.console.headset.invitation import DIGITS
from recorder.console.launch import is_loopback

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::\d{1,5})?")
_NO_TOKEN = (
    "The console needs its token. Open the whole address that `recorder status` or `recorder view` prints."
)
_CODE = re.compile(f"/[0-9]{{{DIGITS}}}")
_NO_CODE = "This address is not open. Run `recorder headset` on the recorder's machine for a new one."
_HEADERS = {
    b"content-security-policy": b"default-src 'self'; img-src 'self' blob: data:; object-src 'none'; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    b"x-frame-options": b"DENY",
    b"x-content-type-options": b"nosniff",
    b"cross-origin-resource-policy": b"same-origin",
    b"cross-origin-opener-policy": b"same-origin",
    b"referrer-policy": b"same-origin",
    b"cache-control": b"no-cache",
}


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Guard:
    """Wraps the web app, and turns away other hosts, other sites and callers without the token."""

    def __init__(
        self,
        app: ASGIApp,
        *,
        address: str,
        port: int,
        token: str,
        redeem: Callable[[str], bool] | None = None,
    ) -> None:
        """`redeem` says whether a short code may be traded for the token's cookie."""
        self._app, self._redeem = app, redeem
        self._loopback = is_loopback(address)
        self._key = _digest(token)
        self._cookie = f"recorder-{port}"  # cookies ignore ports, and a machine may run two rigs
        name = socket.gethostname().lower()
        self._names = {"localhost"} if self._loopback else {"localhost", name, f"{name.split('.')[0]}.local"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = list((_HEADERS | dict(message.get("headers", []))).items())
            await send(message)

        answer = self._intercept(HTTPConnection(scope))
        if answer and scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            await (answer or self._app)(scope, receive, send_with_headers)

    def _is_ours(self, host: str) -> bool:
        """A name that someone else's DNS controls could be rebound to this machine; an address cannot."""
        if not (match := _HOST.fullmatch(host)):
            return False
        name = match[1] or match[2]
        try:
            return ipaddress.ip_address(name).is_loopback or not self._loopback
        except ValueError:
            return name in self._names

    def _intercept(self, request: HTTPConnection) -> Response | None:
        host = request.headers.get("host", "").lower()
        if not self._is_ours(host):
            return PlainTextResponse("Unknown host name. Open the console by its IP address.", 403)
        if request.headers.get("origin", f"http://{host}").lower() not in (
            f"http://{host}",
            f"https://{host}",
        ):
            return PlainTextResponse("Pages from other sites may not use the console.", 403)
        given = request.query_params.get("token")
        key = request.cookies.get(self._cookie, "") if given is None else _digest(given)
        has_key = hmac.compare_digest(key.encode(errors="replace"), self._key.encode())
        is_code = request.scope.get("method") == "GET" and _CODE.fullmatch(request.scope["path"])
        if self._redeem and is_code and (self._redeem(request.scope["path"][1:]) or has_key):
            return self._admit(request, "/")
        if not has_key:
            return PlainTextResponse(_NO_CODE if self._redeem else _NO_TOKEN, 401)
        if given is None or request.scope.get("method") != "GET" or request.scope["path"].startswith("/api/"):
            return None
        # Move the token out of the address bar.
        query = request.url.remove_query_params("token").query
        path = "/" + quote(request.scope["path"].lstrip("/"))
        return self._admit(request, f"{path}?{query}" if query else path)

    def _admit(self, request: HTTPConnection, address: str) -> Response:
        response, secure = RedirectResponse(address, 303), request.scope["scheme"] == "https"
        response.set_cookie(
            self._cookie, self._key, max_age=30 * 86400, httponly=True, samesite="lax", secure=secure
        )
        return response
