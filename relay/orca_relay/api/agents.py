"""The RelayAgents service. It only translates."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

import msgspec

from orca_proto import rpc
from orca_proto.agent import Agent, Hooks
from orca_proto.errors import Code, FleetError
from orca_proto.prompts import check_prompt, prompt_id
from orca_proto.rpc import Context, served
from orca_proto.v1 import agent_calls_pb2 as api
from orca_proto.v1.agent_calls_pb2_grpc import add_RelayAgentsServicer_to_server
from orca_proto.v1.relay_pb2 import Receipt
from orca_relay.agents import registry
from orca_relay.agents.accounts import Accounts
from orca_relay.agents.adapters.credentials import SignIn, sign_in
from orca_relay.agents.delivery.prompt_store import PromptStore
from orca_relay.agents.status.statuses import Statuses
from orca_relay.api import conversations as conversations_servicer
from orca_relay.conversations.parts import Conversations
from orca_relay.jobs.job import Job
from orca_relay.launch import in_shell
from orca_relay.launch.launcher import Launcher
from orca_relay.parts import Parts
from orca_relay.store.store import Statement

_Request = api.LaunchRequest | api.PromptRequest | api.PromptChange | api.AnswerRequest | api.InterruptRequest


def mount(server: rpc.Server, parts: Parts, launcher: Launcher, statuses: Statuses) -> None:
    conversations = Conversations(parts, launcher, statuses)
    conversations_servicer.mount(server, conversations)
    rpc.mount(add_RelayAgentsServicer_to_server, _Servicer(parts, launcher, statuses, conversations), server)


def _entry(agent: Agent, env: Mapping[str, str]) -> api.AgentEntry:
    status = "screen" if agent.hooks is Hooks.NONE else "hooks"
    entry = api.AgentEntry(id=agent.id, command=agent.command, status=status)
    if program := registry.locate(agent, env):
        entry.installed[""] = program
    return entry


async def _add_sign_in(
    entry: api.AgentEntry, agent: Agent, env: Mapping[str, str], accounts: Accounts
) -> None:
    """That of the account which a job would get."""
    if program := entry.installed.get(""):
        found = await sign_in(agent, program, accounts.applied(agent, accounts.current(agent), env))
        if found is SignIn.KEYCHAIN_LOCKED:
            entry.keychain_locked[""] = True
        elif found is not SignIn.UNKNOWN:
            entry.signed_in[""] = found is SignIn.IN


@dataclass
class _Servicer:
    parts: Parts
    launcher: Launcher
    statuses: Statuses
    conversations: Conversations

    @served
    async def FindAgents(self, request: api.AgentsRequest, context: Context) -> api.AgentListing:
        with self.parts.links.of(context):
            rows = request.rows
            agents = (
                [registry.resolve(request.agent, rows)] if request.agent else registry.agents(rows).values()
            )
            env = await self.parts.login.get(refresh=request.refresh)
            entries = await asyncio.to_thread(lambda: [_entry(each, env) for each in agents])
            if request.sign_ins:
                pairs, accounts = zip(entries, agents, strict=True), Accounts(self.parts.paths)
                await asyncio.gather(*(_add_sign_in(entry, each, env, accounts) for entry, each in pairs))
            return api.AgentListing(agents=entries)

    @served
    async def LaunchInTerminal(self, request: api.LaunchRequest, context: Context) -> Receipt:
        return await self._once(
            request,
            context,
            lambda job: in_shell.launch_in(job, self.statuses.of(job), self.launcher, request),
        )

    @served
    async def Prompt(self, request: api.PromptRequest, context: Context) -> Receipt:
        text, own, prompts = (
            check_prompt(request.text),
            prompt_id(request.request_id),
            self.conversations.prompts,
        )
        deferred, request.deferred = (
            request.deferred,
            False,
        )  # it may repeat a request that a person waited for
        try:
            return await self._once(
                request, context, lambda job: self.launcher.surface(job).prompt(text, own), wake=True
            )
        except FleetError as error:
            job = self._latest(request.job)
            if deferred:
                await prompts.take_deferred(job, own, text, error)
                return self.parts.jobs.receipt(job, error.message)
            if error.code == Code.OUTCOME_UNKNOWN and await prompts.confirm(job, own):
                return self.parts.jobs.receipt(job)
            raise

    @served
    async def ListPrompts(self, request: api.PromptsRequest, context: Context) -> None:
        with self.parts.links.of(context) as link:
            job = self._latest(request.job)
            for each in self.conversations.prompts.kept(job):
                with contextlib.suppress(FileNotFoundError):  # it has been delivered meanwhile
                    text, outcome = PromptStore(job.folder).text(each.id), each.outcome
                    prompt = api.KeptPrompt(id=each.id, text=text, **msgspec.structs.asdict(outcome))
                    await link.credit.spend(prompt.ByteSize())
                    await context.write(prompt)

    @served
    async def ChangePrompt(self, request: api.PromptChange, context: Context) -> Receipt:
        prompts = self.conversations.prompts
        if request.verb == api.PromptChange.RETRY:
            return await self._once(
                request, context, lambda job: prompts.retry(job, request.prompt), wake=True
            )

        async def cancel(job: Job) -> str:
            await prompts.cancel(self._latest(job.record.id), request.prompt)
            return ""

        return await self._once(request, context, cancel)

    @served
    async def Answer(self, request: api.AnswerRequest, context: Context) -> Receipt:
        return await self._once(request, context, lambda job: self.launcher.surface(job).answer(request))

    @served
    async def Interrupt(self, request: api.InterruptRequest, context: Context) -> Receipt:
        return await self._once(
            request, context, lambda job: self.launcher.surface(job).interrupt(request.request_id)
        )

    def _latest(self, job_id: str) -> Job:
        """The job that has taken over from it on this host, and with that its prompts."""
        job = self.parts.jobs.get(job_id)
        while successor := self.parts.jobs.find(job.record.successor):
            job = successor
        return job

    async def _once(
        self, request: _Request, context: Context, act: Callable[[Job], Awaitable[str]], *, wake: bool = False
    ) -> Receipt:
        parts = self.parts

        async def work(request_row: Statement) -> Receipt:
            job = await parts.jobs.started(request.job)
            if wake:
                await asyncio.shield(self.conversations.keeper.opened)
                job = await self.conversations.resumer.wake(job)
            await parts.store.write(request_row)
            notice = await act(job)
            return parts.jobs.receipt(job, *filter(None, [notice]))

        with parts.links.of(context):
            if receipt := await parts.requests.once(request.request_id, request, work):
                return receipt
        name = parts.jobs.get(request.job).record.name
        raise FleetError(
            Code.OUTCOME_UNKNOWN,
            "the relay restarted while it was doing this, and it is not done again",
            f"`orca-fleet show {name}` says how far it came.",
        )
