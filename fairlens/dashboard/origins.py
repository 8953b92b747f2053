"""Telling the dashboard's own requests from those that another site's page makes a browser send."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.requests import Request


def is_loopback(host: str | None) -> bool:
    """Whether a name or address can lead only to this machine."""
    name = (host or "").lower().strip("[]")
    try:
        return ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def is_from_another_site(request: Request) -> bool:
    """Whether another site's page made the browser send this request.

    Following a link to the dashboard does not count, since only the person then sees and uses it.
    """
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        is_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
        return site not in ("same-origin", "none") and not (is_link and request.url.path == "/")
    # Over plain HTTP to another machine, browsers send only the Origin header.
    origin, own = headers.get("origin"), (headers.get("host"), headers.get("x-forwarded-host"))
    return origin is not None and urlsplit(origin).netloc not in own
