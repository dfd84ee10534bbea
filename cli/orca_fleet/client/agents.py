"""The client's calls about agents."""

import os
from pathlib import Path

from orca_fleet.client.models.jobs import Agent, Job, Preference
from orca_fleet.client.prompts import PromptCalls
from orca_machine.daemon.paths import HOME_VARIABLE
from orca_proto import request_ids
from orca_proto.errors import Code, FleetError
from orca_proto.names import check_name
from orca_proto.prompts import check_prompt
from orca_proto.v1.agent_calls_pb2 import AgentsRequest, AnswerRequest, InterruptRequest
from orca_proto.v1.agent_calls_pb2_grpc import AgentsStub
from orca_proto.v1.agents_pb2 import MODE_STRUCTURED, MODE_TERMINAL, AgentIntent, AgentRows, Mode

_MODES = {None: MODE_TERMINAL, "terminal": MODE_TERMINAL, "structured": MODE_STRUCTURED}


def agents_file(home: str | os.PathLike[str] | None) -> Path:
    if chosen := home or os.environ.get(HOME_VARIABLE):
        return Path(chosen).expanduser() / "agents.toml"
    import platformdirs

    return platformdirs.user_config_path("orca-fleet") / "agents.toml"


class AgentCalls(PromptCalls):
    agents_file: Path

    async def agents(self, *, host: str | None = None) -> list[Agent]:
        """Every agent that is known, with the connected hosts that have it."""
        agents, uncovered = await self.survey_agents(host)
        for name, reason in uncovered.items():
            self._notice(f"{name} is not covered: {reason}")
        return agents

    async def survey_agents(self, host: str | None) -> tuple[list[Agent], dict[str, str]]:
        """The agents, and why each host that is left out could not be asked."""
        request = AgentsRequest(rows=self._own_rows(), host=host or "", refresh=True)
        answer = await self.connection.ask(lambda channel: AgentsStub(channel).ListAgents(request))
        agents = [
            Agent(
                id=each.id,
                command=list(each.command),
                status=each.status,
                installed_on=sorted(each.installed),
                paths=dict(sorted(each.installed.items())),
            )
            for each in answer.agents
        ]
        return agents, dict(sorted(answer.uncovered.items()))

    async def answer(
        self,
        job: str,
        *,
        allow: bool | None = None,
        text: str | None = None,
        question: str | None = None,
        request_id: str | None = None,
    ) -> Job:
        """Allows or denies what an agent asks, or answers with `text`. `question` is the id that is meant."""
        if (allow is None) == (text is None):
            raise FleetError(
                Code.BAD_INPUT, "an answer is allow, deny or a text", "Give exactly one of them."
            )
        try:
            await self.job(job)  # which refuses a group
        except FleetError as error:
            if error.code != Code.NOT_FOUND:  # a repeat is answered even once its job has gone
                raise
        request = AnswerRequest(
            request_id=request_id or request_ids.generate(),
            job=job,
            question=question or "",
        )
        if text is None:
            request.allow = bool(allow)
        else:
            request.text = check_prompt(text, "answer")
        return self._jobs(await self.connection.ask(lambda channel: AgentsStub(channel).Answer(request)))[0]

    async def interrupt(self, job: str, *, request_id: str | None = None) -> Job:
        """Ends an agent's turn, and drops the prompts that are queued for it. The agent stays."""
        return (await self.interrupt_all(job, request_id))[0]

    async def interrupt_all(self, job_or_group: str, request_id: str | None) -> list[Job]:
        request = InterruptRequest(request_id=request_id or request_ids.generate(), job=job_or_group)
        return self._jobs(await self.connection.ask(lambda channel: AgentsStub(channel).Interrupt(request)))

    def agent_intent(
        self,
        agent: str | None,
        prompt: str | None,
        *,
        draft: bool,
        yolo: bool,
        prefer: Preference | None,
        terminal: str | None,
        account: str | None = None,
        hibernate_after: float | None = None,
        resume_at_reset: bool = False,
    ) -> AgentIntent | None:
        if agent is None:
            if prompt is not None or draft or yolo or prefer or terminal:
                raise FleetError(
                    Code.BAD_INPUT,
                    "--prompt, --draft, --yolo, --prefer and --terminal are for an agent",
                    "Add --agent NAME; `orca-fleet agents` lists them.",
                )
            if account is not None or hibernate_after is not None or resume_at_reset:
                fault = "--account, --hibernate-after and --resume-at-reset are for an agent"
                raise FleetError(Code.BAD_INPUT, fault, "Add --agent NAME.")
            return None
        if draft and prompt is None:
            raise FleetError(
                Code.BAD_INPUT, "--draft needs a prompt to put in the input box", "Add --prompt."
            )
        if hibernate_after is not None and not hibernate_after > 0:
            raise FleetError(Code.BAD_INPUT, "--hibernate-after needs some time", "Write it as 30m or 2h.")
        return AgentIntent(
            agent=check_name(agent, "coding agent"),
            rows=self._own_rows(),
            prompt="" if prompt is None else check_prompt(prompt),
            draft=draft,
            yolo=yolo,
            prefer=self._mode(prefer),
            terminal=terminal or "",
            account="" if account is None else check_name(account, "account"),
            hibernate_after=hibernate_after or 0,
            resume_at_reset=resume_at_reset,
        )

    def _mode(self, prefer: Preference | None) -> Mode.ValueType:
        if prefer not in _MODES:
            raise FleetError(Code.BAD_INPUT, f"{prefer!r} is no mode", "Prefer terminal or structured.")
        return _MODES[prefer]

    def _own_rows(self) -> AgentRows:
        if not os.path.lexists(self.agents_file):
            return AgentRows()
        from orca_fleet.client import user_files
        from orca_proto import agent

        return agent.rows_from_toml(user_files.text(self.agents_file), str(self.agents_file))
