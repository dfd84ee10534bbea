"""What becomes of a call whose link closes while it is being served."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from orca_machine.daemon.service import Tasks
from orca_proto.errors import Code, FleetError
from orca_proto.v1.agent_calls_pb2 import PromptRequest
from orca_relay.api.agents import AgentsServicer
from orca_relay.link.links import Link


@pytest.mark.parametrize("deferred", [True, False])
def test_a_failed_prompt_is_still_kept_or_confirmed_after_its_link_closes(deferred):
    async def scene():
        link, steps = Link("controller"), []

        async def close_the_link_half_way(*_):
            link.close()
            await asyncio.sleep(0)
            steps.append("finished")
            return True

        needs = {name: Mock() for name in AgentsServicer.__dataclass_fields__} | {
            "links": Mock(of=lambda _: link.serving()),
            "tasks": Tasks(),
            "requests": Mock(once=AsyncMock(side_effect=FleetError(Code.OUTCOME_UNKNOWN, "it restarted"))),
            "prompts": Mock(take_deferred=close_the_link_half_way, confirm=close_the_link_half_way),
        }
        request = PromptRequest(request_id="r", job="j", text="go on", deferred=deferred)
        call = asyncio.create_task(AgentsServicer(**needs).Prompt(request, Mock()))
        await asyncio.wait([call])
        assert call.cancelled()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
        return steps

    assert asyncio.run(scene()) == ["finished"]
