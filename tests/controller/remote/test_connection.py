"""The proxy's connection to a server that refuses its login."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from orca_controller.remote.connection import ServerConnection
from orca_machine.daemon.service import Tasks
from orca_proto.errors import Code, FleetError
from orca_proto.v1.remote_pb2 import ControllerCommand, KnownHost


@pytest.mark.parametrize(("code", "dials_with_new_key"), [(Code.AUTH_FAILED, 2), (Code.HOST_KEY_CHANGED, 1)])
@pytest.mark.parametrize("first", ["open", "direct"])
def test_a_refused_login_is_tried_again_only_with_a_new_key(code, dials_with_new_key, first):
    dialer = Mock(dial=AsyncMock(side_effect=FleetError(code, "no entry")))
    dialer.may_try_again = AsyncMock(return_value=False)

    async def use():
        connection = ServerConnection(KnownHost(name="srv"), dialer, Tasks())

        async def is_refused(call):
            status = ControllerCommand(verb=ControllerCommand.STATUS)
            with pytest.raises(FleetError, match="the controller on srv cannot be reached: no entry"):
                await (connection.open() if call == "open" else connection.direct(status))

        for call in (first, "open", "direct"):
            await is_refused(call)
        assert dialer.dial.await_count == 1

        dialer.may_try_again.return_value = True
        await is_refused("open")
        assert dialer.dial.await_count == dials_with_new_key
        await connection.close()

    asyncio.run(use())
