"""Where the gateway listens, the address that browsers know it by, and which pages may talk to it."""

import contextlib
import ipaddress
import re
import socket
from urllib.parse import urlsplit

from orca_proto.errors import Code, FleetError

LOOPBACK, PORT = "127.0.0.1", 7420
_USUAL_PORTS = {"http": 80, "https": 443}


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host)
    return None


def parse_listen(text: str) -> tuple[str, int]:
    """PORT, HOST, HOST:PORT or [IPV6]:PORT. Without a host it is loopback."""
    if _ip(text):
        return text, PORT
    match = re.fullmatch(
        r"(?:\[([^\]]+)\]|([\w.-]*))(?::([0-9]{1,5}))?", f":{text}" if text.isdigit() else text
    )
    if not text or not match or int(match[3] or 0) > 65535:
        raise FleetError(
            Code.BAD_INPUT,
            f"{text!r} is not an address to listen on",
            "Write PORT, HOST:PORT or [IPV6]:PORT.",
        )
    return match[1] or match[2] or LOOPBACK, int(match[3] or PORT)


def _origin(scheme: str, host: str, port: int | None) -> str:
    """An origin, as a browser writes it."""
    name = f"[{host}]" if ":" in host else host.lower()
    return f"{scheme}://{name}" + ("" if port in (None, _USUAL_PORTS[scheme]) else f":{port}")


def check_url(text: str) -> str:
    """The page's address, ending in a slash."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(text)
        if re.fullmatch(r"https?://[A-Za-z0-9.:\[\]_-]+(/[A-Za-z0-9._~/-]*)?", text) and parts.hostname:
            return f"{_origin(parts.scheme, parts.hostname, parts.port)}{parts.path.rstrip('/')}/"
    raise FleetError(
        Code.BAD_INPUT, f"{text!r} is not an address for the page", "Write https://NAME[:PORT][/PATH]."
    )


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    return address.is_loopback if (address := _ip(host)) else host == "localhost"


def is_exposed(url: str) -> bool:
    """Whether the page would cross a network unencrypted."""
    return url.startswith("http:") and not is_loopback(url)


def own_url(host: str, port: int, *, tls: bool) -> str:
    """For a gateway on all of the machine's addresses, the first that others could use."""
    if (address := _ip(host)) and address.is_unspecified:
        import psutil

        up = {name for name, state in psutil.net_if_stats().items() if state.isup}
        family = socket.AF_INET if address.version == 4 else socket.AF_INET6
        cards = (each for name, each in psutil.net_if_addrs().items() if name in up)
        found = [
            ipaddress.ip_address(each.address) for card in cards for each in card if each.family == family
        ]
        host = str(min((each for each in found if not each.is_link_local), key=lambda each: each.is_loopback))
    return _origin("https" if tls else "http", host, port) + "/"


def origin_allowed(origin: str, host_header: str, url: str) -> bool:
    """Allows our own page: at its published address, or at one that DNS rebinding cannot fake."""
    if url.startswith(f"{origin}/") and re.fullmatch(r"https?://[^/]+", origin):
        return True
    name = re.sub(r":[0-9]+\Z", "", host_header).strip("[]")
    is_fixed = name == "localhost" or _ip(name) is not None
    return is_fixed and origin in (f"http://{host_header}", f"https://{host_header}")
