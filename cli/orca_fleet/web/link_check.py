"""Whether a pairing link can work. It does what a page does first, and so needs no token."""

import asyncio
import ssl
from http import HTTPStatus
from urllib.parse import urlsplit

from nacl.exceptions import CryptoError
from nacl.public import Box, PrivateKey, PublicKey
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidProxy, InvalidStatus, ProxyError, WebSocketException
from websockets.typing import Origin

from orca_fleet.web import addresses
from orca_proto.errors import Code, FleetError

# Two round trips and TLS, on a slow link.
_SECONDS = 5.0
_ANYWAY = "--no-check makes the link regardless."


def _dead(url: str, why: str, hint: str) -> FleetError:
    return FleetError(Code.FAILED, f"a link to {url} would not work: {why}", f"{hint} {_ANYWAY}")


def _refusal(url: str, status: int) -> FleetError:
    if status == HTTPStatus.FORBIDDEN:
        return _dead(url, "the gateway there is known by another address", f"Give `web` --url {url}.")
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return _dead(
            url, f"its proxy answers {status}", "See that `orca-fleet web` runs where the proxy looks."
        )
    return _dead(url, f"it answers {status} to a WebSocket", "A proxy there has to pass WebSockets on.")


async def check(url: str, controller_key: bytes) -> str:
    """Raises if it cannot. Returns a doubt, where only this machine may be unable to reach it."""
    own, origin = PrivateKey.generate(), Origin("://".join(urlsplit(url)[:2]))
    try:
        async with (
            asyncio.timeout(_SECONDS),
            connect(
                "ws" + url.removeprefix("http"),
                origin=origin,
                proxy=None if addresses.is_loopback(url) else True,
                close_timeout=0,
            ) as socket,
        ):
            await socket.send(bytes(own.public_key))
            Box(own, PublicKey(controller_key)).decrypt(await socket.recv(decode=False))
    except ConnectionRefusedError:
        raise _dead(url, "nothing listens there", "`orca-fleet web --detach` serves the page.") from None
    except CryptoError:
        raise _dead(url, "the gateway there has another controller", "Give another --url.") from None
    except InvalidStatus as error:
        if error.response.status_code in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.UNAUTHORIZED):
            return f"the link could not be checked, as {url} answers {error.response.status_code}"
        raise _refusal(url, error.response.status_code) from None
    except ssl.SSLCertVerificationError as error:
        return f"the phone has to trust a certificate that this machine does not: {error.verify_message}"
    except (OSError, ProxyError, InvalidProxy, ImportError) as error:  # the last is for a SOCKS proxy
        return f"this machine cannot reach {url}, so the phone may not either: {str(error) or 'no answer'}"
    except WebSocketException:
        raise _dead(
            url, "what answers there is no gateway", "Check the address, and http or https."
        ) from None
    return ""
