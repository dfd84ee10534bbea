"""Reading the inbox, and replying to a worker's question."""

from dataclasses import dataclass

from orca_controller.hosts.hosts import Hosts
from orca_controller.plans.model import MessageType
from orca_controller.plans.plan_store import PlanStore
from orca_controller.plans.scheduler_loop import SchedulerLoop
from orca_controller.store.requests import Placement, Requests
from orca_proto.errors import Code, FleetError
from orca_proto.v1 import plans_pb2 as api

_MOST_LISTED = 500
# The command that deals with a message that takes no reply.
_COMMANDS: dict[str, str] = {MessageType.GATE: "tasks approve", MessageType.WAITING: "answer"}


@dataclass
class Inbox:
    plan_store: PlanStore
    scheduler: SchedulerLoop
    hosts: Hosts
    requests: Requests
    controller_id: str

    async def read(self, request: api.InboxRequest) -> api.InboxListing:
        def unread() -> list[api.InboxMessage]:
            messages = [each for each in self._visible(request.owner) if not each.acknowledged]
            return [each for each in messages if not request.types or each.type in request.types]

        if request.acknowledge:
            for message in unread():
                if message.id in request.acknowledge:
                    self.plan_store.mark_read(message)
            await self.plan_store.commit()
            return api.InboxListing()
        await self.scheduler.catch_up()
        if request.wait:
            await self.plan_store.changes.until(unread)
        notices = [
            f"{each.plan}.{each.task} still waits for `orca-fleet reply {each.id}`: {each.text}"
            for each in self._visible(request.owner)
            if each.unanswered
        ]
        return api.InboxListing(messages=unread()[:_MOST_LISTED], notices=notices[:_MOST_LISTED])

    async def reply(self, request: api.InboxReply) -> api.InboxListing:
        async def place() -> Placement:
            return [("", self.plan_store.plan(self._question(request).plan).key)]

        async def work(_: Placement) -> api.PlanAnswer:
            message = self._question(request)
            session = await self.hosts.reach(message.host)
            reply = api.WorkerReply(
                controller=self.controller_id,
                assignment=message.assignment,
                key=message.key,
                text=request.text,
            )
            await session.queue.PassReply(reply)
            self.plan_store.acknowledge(message)
            await self.plan_store.commit()
            answer = api.PlanAnswer(message=message)
            answer.message.ClearField("text")
            return answer

        answer = await self.requests.once(request.request_id, request, api.PlanAnswer, work, place)
        # By the time of a repeat, its plan may have gone and another message may have its id.
        current = self.plan_store.inbox.get(request.message)
        if current and (not answer.HasField("message") or current.at == answer.message.at):
            return api.InboxListing(messages=[current])
        return api.InboxListing(messages=[answer.message])

    def _visible(self, owner: str) -> list[api.InboxMessage]:
        plans = {plan.name for plan in self.plan_store.visible(owner)}
        return [
            each for each in self.plan_store.inbox.values() if each.plan in plans or (each.job and not owner)
        ]

    def _question(self, request: api.InboxReply) -> api.InboxMessage:
        message = next((each for each in self._visible(request.owner) if each.id == request.message), None)
        if message is None:
            raise FleetError(
                Code.NOT_FOUND, f"there is no message {request.message}", "`orca-fleet inbox` lists them."
            )
        if not message.assignment or message.type == MessageType.WAITING:
            hint = f"Use `{message.next or 'orca-fleet ' + _COMMANDS.get(message.type, 'tasks retry')}`."
            raise FleetError(Code.BAD_INPUT, f"no worker waits for a reply to message {message.id}", hint)
        return message
