"""Keeping a database to one controller. For SQLite, the daemon's own lock does that.

PostgreSQL's advisory lock belongs to the one connection that does all the work, so nothing is written
without it. It goes when that connection breaks. A controller may then take it again only if no other has had
it meanwhile, as all that it holds in memory would be stale: so each notes a token of its own in the database.
"""

import os

from sqlalchemy import Connection, func, select

from orca_controller.store import tables
from orca_proto.errors import Code, FleetError

_KEY = int.from_bytes(b"orcaflt")
# A controller whose machine has gone lets go within about 20 s, and not after the usual two hours.
_SESSION = {
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "3",
    "tcp_keepalives_count": "3",
    "tcp_user_timeout": "20000",
    "synchronous_commit": "on",
}


class Superseded(FleetError):
    """Another controller has used the database since we lost the lock."""


class AdvisoryLock:
    def __init__(self, name: str) -> None:
        self._name = name
        self._token = ""

    def ensure(self, connection: Connection) -> None:
        """Call it before every use of the connection."""
        if connection.dialect.name != "postgresql" or connection.info.get("locked"):
            return
        locked = connection.scalar(select(func.pg_try_advisory_lock(_KEY)))
        if self._token and connection.scalar(select(tables.controller.c.tenant)) != self._token:
            connection.invalidate()  # which lets go of the lock
            raise Superseded(Code.FAILED, f"another controller has taken over the database {self._name}")
        if not locked:
            raise FleetError(
                Code.CONFLICT,
                f"another controller is using the database {self._name}",
                "Stop that one, or share it with `orca-fleet controller use`.",
            )
        connection.execute(select(*(func.set_config(name, value, False) for name, value in _SESSION.items())))
        connection.commit()
        connection.info["locked"] = True

    def begin(self, connection: Connection) -> None:
        """Records our token. Call it once the tables exist."""
        if connection.dialect.name == "postgresql":
            self._token = os.urandom(8).hex()
            connection.execute(tables.controller.update().values(tenant=self._token))
