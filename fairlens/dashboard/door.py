"""What stands before Gradio's routes: a limit on size, and the password.

Gradio's own sign-in needs a name, and forgets everyone when the server restarts.
"""

import hashlib
import secrets

from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp

from fairlens.dashboard.components.markup import render

_COOKIE = "fairlens"
# Gradio calls this on itself as it starts.
_STARTING = "/gradio_api/startup-events"


class Door(BaseHTTPMiddleware):
    """Whoever gives the password gets a cookie, which holds until the password is changed."""

    def __init__(self, app: ASGIApp, password: str | None, most_bytes: int) -> None:
        super().__init__(app)
        self._password, self._most_bytes = (password or "").encode(), most_bytes
        self._token = hashlib.scrypt(self._password, salt=b"FairLens", n=2**14, r=8, p=1).hex()

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        if int(request.headers.get("content-length", 0)) > self._most_bytes:
            return PlainTextResponse("The request is too large.", 413)
        path = request.url.path
        if not self._password or path == _STARTING:
            return await call_next(request)
        if path.rstrip("/") == "/login" and request.method == "POST":
            return await self._sign_in(request)
        if secrets.compare_digest(
            request.cookies.get(self._cookie, "").encode(), self._token.encode()
        ):
            return await call_next(request)
        if path in ("/", "/login"):
            return _form(request, wrong=False)
        return PlainTextResponse("Sign in first.", 401)

    @property
    def _cookie(self) -> str:
        """Ports share their cookies, so each password has a name of its own."""
        return f"{_COOKIE}-{hashlib.sha256(self._token.encode()).hexdigest()[:8]}"

    async def _sign_in(self, request: Request) -> Response:
        given = (await request.form(max_files=0)).get("password", "")
        if not secrets.compare_digest(str(given).encode(), self._password):
            return _form(request, wrong=True)
        response = RedirectResponse(f"./?{request.url.query}".removesuffix("?"), 303)
        # A Space is a frame on another site, which gets only cookies that allow that.
        secure = request.headers.get("x-forwarded-proto", request.url.scheme) == "https"
        response.set_cookie(
            self._cookie,
            self._token,
            httponly=True,
            secure=secure,
            samesite="none" if secure else "lax",
        )
        return response


def _form(request: Request, *, wrong: bool) -> Response:
    page = render("sign-in", query=request.url.query, wrong=wrong)
    return HTMLResponse(page, 400 if wrong else 200, {"Cache-Control": "no-store"})
