"""Errors that name their host."""

import contextlib
from collections.abc import Iterator

from orca_proto.errors import Code, FleetError
from orca_proto.names import printable


class Silence(FleetError):
    """Nothing answers, so the link itself may be dead. A relay that has only ended is a plain error."""


def fill_name(hint: str, host: str) -> str:
    """Code that does not know which host it works on writes NAME in its hints."""
    return hint.replace(" NAME", f" {host}")


@contextlib.contextmanager
def about_host(host: str) -> Iterator[None]:
    try:
        yield
    except FleetError as error:
        message, hint = printable(error.message), printable(fill_name(error.hint, host))
        raise FleetError(error.code, f"{host}: {message}", hint, fingerprint=error.fingerprint) from None


def wrong_relay(host: str) -> FleetError:
    return FleetError(
        Code.WRONG_RELAY, "another relay answers there than the one that was added", wrong_relay_hint(host)
    )


def wrong_relay_hint(host: str) -> str:
    return f"If the machine was replaced or wiped, run `orca-fleet hosts remove {host}` and add it again."
