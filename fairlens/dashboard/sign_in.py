"""Middleware in front of Gradio's routes: a limit on size, other sites, and the password.

Gradio's own sign-in needs a user name, and forgets everyone when the server restarts.
"""

import hashlib
import secrets

from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp

from fairlens.dashboard.components.markup import render
from fairlens.dashboard.origins import is_from_another_site, is_loopback
from fairlens.jobs.limits import Limits

# Gradio calls this route on itself as it starts, so it needs no password.
_STARTUP_ROUTE = "/gradio_api/startup-events"
_ANOTHER_NAME = (
    "This FairLens answers only at localhost. To serve it under another name, start it with "
    "--public, or with a --password."
)
_ANOTHER_SITE = (
    "This FairLens refuses other sites' pages. To embed it, start it with --public. A proxy must "
    "pass on the Host or X-Forwarded-Host header, with its port."
)


class SignIn(BaseHTTPMiddleware):
    """Refuses requests that are too large, from another site, or from someone not signed in.

    Whoever gives the password gets a cookie, which holds until the password is changed.
    """

    def __init__(self, app: ASGIApp, password: str | None, limits: Limits) -> None:
        super().__init__(app)
        self._password, self._public = (password or "").encode(), limits.public
        self._most_bytes = 3 * limits.score_bytes
        self._token = hashlib.scrypt(self._password, salt=b"FairLens", n=2**14, r=8, p=1).hex()
        # Ports share their cookies, so each password has a cookie name of its own.
        self._cookie = f"fairlens-{hashlib.sha256(self._token.encode()).hexdigest()[:8]}"

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        if int(request.headers.get("content-length", 0)) > self._most_bytes:
            return PlainTextResponse("The request is too large.", 413)
        if self._public:
            return await self._behind_password(request, call_next)
        # Whoever can use the page can use this machine's files. Another site could also point a
        # name of its own at this machine, but would then lack the password's cookie.
        if not (self._password or is_loopback(request.url.hostname)):
            return PlainTextResponse(_ANOTHER_NAME, 403)
        if is_from_another_site(request):
            return PlainTextResponse(_ANOTHER_SITE, 403)
        response = await self._behind_password(request, call_next)
        response.headers["X-Frame-Options"] = "SAMEORIGIN"
        return response

    async def _behind_password(
        self, request: Request, call_next: RequestResponseEndpoint
    ) -> Response:
        path = request.url.path
        if not self._password or path == _STARTUP_ROUTE:
            return await call_next(request)
        if path.rstrip("/") == "/login" and request.method == "POST":
            return await self._sign_in(request)
        token = request.cookies.get(self._cookie, "")
        if secrets.compare_digest(token.encode(), self._token.encode()):
            return await call_next(request)
        if path in ("/", "/login"):
            return _form(request, wrong=False)
        return PlainTextResponse("Sign in first.", 401)

    async def _sign_in(self, request: Request) -> Response:
        given = (await request.form(max_files=0)).get("password", "")
        if not secrets.compare_digest(str(given).encode(), self._password):
            return _form(request, wrong=True)
        response = RedirectResponse(f"./?{request.url.query}".removesuffix("?"), 303)
        headers = request.headers
        # Browsers say that a page is in a frame only where they would keep a secure cookie.
        framed = headers.get("sec-fetch-dest") == "iframe"
        secure = framed or headers.get("x-forwarded-proto", request.url.scheme) == "https"
        # A Space is a frame on another site, where a browser may keep only a partitioned cookie.
        # Starlette's `set_cookie` can say that only on Python 3.14.
        reach = "SameSite=None; Partitioned" if secure and self._public else "SameSite=Lax"
        cookie = f"{self._cookie}={self._token}; Path=/; HttpOnly; {reach}" + "; Secure" * secure
        response.headers.append("Set-Cookie", cookie)
        return response


def _form(request: Request, *, wrong: bool) -> Response:
    page = render("sign-in", query=request.url.query, wrong=wrong)
    return HTMLResponse(page, 400 if wrong else 200, {"Cache-Control": "no-store"})
