"""The client's calls that start jobs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Unpack

from orca_fleet.client import attachments, checkouts, job_spec, receipts, sandboxes, sources
from orca_fleet.client.checkouts import Repository
from orca_fleet.client.job_spec import Argument
from orca_fleet.client.listing import ListCalls
from orca_fleet.client.models.jobs import Job, Preference
from orca_fleet.client.part import Part, internal
from orca_fleet.client.sandboxes import SandboxOptions
from orca_fleet.client.sources import Source
from orca_machine.bundles import is_newer
from orca_proto import follow_ups, request_ids
from orca_proto.errors import Code, FleetError
from orca_proto.names import as_bytes, check_model, check_name
from orca_proto.prompts import check_prompt
from orca_proto.v1.agents_pb2 import AgentIntent
from orca_proto.v1.model_pb2 import CheckSpec, Control, Intent
from orca_proto.v1.run_pb2 import FanOut, RunRequest

# The most that the message can hold. The controller has the real limit.
_MOST_COUNT = 1 << 31
# A budget exists to stop a runaway job, and a larger one would not.
_MOST_BUDGET = 10_000
_LEAST_LOG_LIMIT = 64 << 10


class RunOptions(SandboxOptions, total=False):
    prompt: str | None
    # Paths on this machine, which the agent gets as attachments of its prompt.
    files: Sequence[str | os.PathLike[str]]
    draft: bool
    yolo: bool
    # As the agent names it.
    model: str | None
    prefer: Preference | None
    account: str | None
    # In seconds.
    hibernate_after: float | None
    resume_at_reset: bool
    # For an agent: a command that has to succeed after each turn, how often a failure goes back to the agent,
    # and after how many seconds the command has failed.
    check: str | None
    fixes: int | None
    check_timeout: float | None
    # For an agent: an issue to resolve, by its number or its URL.
    issue: str | int | None
    # Once the work is done, the controller opens a pull request and follows it for `rounds`. It cannot run
    # your hooks, and waits for you unless `verify` is False.
    pr: bool
    rounds: int | None
    verify: bool
    # For a command: start it again after a reboot.
    restart: bool
    labels: Mapping[str, str] | None
    name: str | None
    replace: bool
    cwd: Argument | None
    # A path, or "HOST:PATH" for a clone on a host.
    repo: Repository
    base: str | None
    branch: str | None
    dirty: bool
    env: Mapping[str, str] | None
    refresh_env: bool
    tty: bool
    size: tuple[int, int] | None
    log_limit: int | None
    memory: int | None
    # Lets the job drive the fleet: on these hosts, or else its own, and for this many jobs and tasks.
    allow_control: bool
    control_hosts: Sequence[str]
    control_budget: int | None
    request_id: str | None


def _refuse_agent_options(options: RunOptions, terminal: str | None) -> None:
    if options.get("prompt") is not None or terminal or any(map(options.get, ("draft", "yolo", "prefer"))):
        raise FleetError(
            Code.BAD_INPUT,
            "--prompt, --draft, --yolo, --prefer and --terminal are for an agent",
            "Add --agent NAME; `orca-fleet agents` lists them.",
        )
    if options.get("issue") is not None or options.get("pr"):
        raise FleetError(Code.BAD_INPUT, "--issue and --pr are for an agent", "Add --agent NAME.")
    if options.get("model") is not None:
        raise FleetError(Code.BAD_INPUT, "--model is for an agent", "Add --agent NAME.")
    has_value = options.get("account") is not None or options.get("hibernate_after") is not None
    if has_value or options.get("resume_at_reset"):
        fault = "--account, --hibernate-after and --resume-at-reset are for an agent"
        raise FleetError(Code.BAD_INPUT, fault, "Add --agent NAME.")


def _check(
    options: RunOptions, command: Sequence[Argument], *, has_agent: bool, terminal: str | None = None
) -> None:
    if not has_agent:
        _refuse_agent_options(options, terminal)
    if unknown := options.keys() - RunOptions.__optional_keys__:
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    if attachments.checked(options.get("files", ())):
        if not has_agent:
            hint = "Add --agent NAME. `orca-fleet cp` gives a file to any job."
            raise FleetError(Code.BAD_INPUT, "--file is for an agent", hint)
        if options.get("prompt") is None and options.get("issue") is None:
            raise FleetError(Code.BAD_INPUT, "--file goes with a prompt", "Say what to do with the file.")
    if not command and not has_agent:
        raise FleetError(Code.BAD_INPUT, "there is no command to run", "Put one after `--`, or add --agent.")
    if has_agent and options.get("restart"):
        hint = "Leave it out: an agent goes on after a reboot by itself."
        raise FleetError(Code.BAD_INPUT, "--restart is for a command", hint)
    if has_agent and not options.get("tty", True):
        raise FleetError(Code.BAD_INPUT, "an agent needs a terminal", "Leave --no-tty out.")
    if options.get("cwd") is not None and options.get("repo") is not None:
        raise FleetError(Code.BAD_INPUT, "--cwd and --repo each say where to run", "Give one of them.")
    if options.get("replace") and options.get("name") is None and options.get("issue") is None:
        raise FleetError(Code.BAD_INPUT, "--replace needs the name to reuse", "Add --name NAME.")
    log_limit, memory = options.get("log_limit"), options.get("memory")
    if log_limit is not None and not _LEAST_LOG_LIMIT <= log_limit < 1 << 60:
        raise FleetError(
            Code.BAD_INPUT, f"a log limit is at least {_LEAST_LOG_LIMIT >> 10} KiB, and fits a disk"
        )
    if memory is not None and not 1 << 20 <= memory < 1 << 60:
        raise FleetError(Code.BAD_INPUT, "a memory cap is at least 1 MiB", "Write it as 512M or 2G.")


def _check_spec(options: RunOptions, *, has_agent: bool, terminal: str | None) -> CheckSpec | None:
    command, fixes, seconds = options.get("check"), options.get("fixes"), options.get("check_timeout")
    if command is None:
        if fixes is not None or seconds is not None:
            raise FleetError(Code.BAD_INPUT, "--fixes and --check-timeout go with --check", "Add that.")
        return None
    if not has_agent:
        hint = "Add --agent NAME. For a command, use `-- sh -c 'COMMAND && CHECK'`."
        raise FleetError(Code.BAD_INPUT, "--check is for an agent", hint)
    if terminal:
        raise FleetError(Code.BAD_INPUT, "--check is for a new job", "Leave --terminal out.")
    if "\0" in check_prompt(command, "check") or len(command) > follow_ups.CHECK_LIMIT:
        fault = f"a check has at most {follow_ups.CHECK_LIMIT} characters, and no NUL byte"
        raise FleetError(Code.BAD_INPUT, fault, "Put it in a script.")
    if fixes is not None and not 0 <= fixes <= follow_ups.MOST_FIXES:
        raise FleetError(Code.BAD_INPUT, f"--fixes is from 0 to {follow_ups.MOST_FIXES}")
    if seconds is not None and not seconds > 0:
        raise FleetError(Code.BAD_INPUT, "--check-timeout needs some time", "Write it as 30m or 2h.")
    return CheckSpec(
        command=command,
        fixes=follow_ups.DEFAULT_FIXES if fixes is None else fixes,
        seconds=seconds or follow_ups.DEFAULT_CHECK_SECONDS,
    )


def _control(options: RunOptions) -> Control | None:
    hosts, budget = options.get("control_hosts", ()), options.get("control_budget")
    if not options.get("allow_control"):
        if hosts or budget is not None:
            raise FleetError(
                Code.BAD_INPUT, "--control-host and --control-budget go with --allow-control", "Add that."
            )
        return None
    if budget is not None and not 0 < budget <= _MOST_BUDGET:
        raise FleetError(Code.BAD_INPUT, f"a control budget is from 1 to {_MOST_BUDGET}")
    return Control(hosts=[check_name(host, "host") for host in hosts], budget=budget or 0)


@dataclass
class StartCalls(Part):
    listing: ListCalls

    async def run(
        self,
        command: Sequence[Argument] = (),
        *,
        agent: str | None = None,
        host: str | None = None,
        worktree: str | None = None,
        terminal: str | None = None,
        **options: Unpack[RunOptions],
    ) -> Job:
        """Starts a command, or an `agent` with `command` as its further arguments.

        Inside a repository, or with `repo`, it runs in a new worktree on the host; with `worktree`, in one
        that exists. With `terminal`, the agent starts in the shell of that job.
        """
        wanted = None if agent is None else self._agent(agent, options, terminal)
        _check(options, command, has_agent=bool(wanted), terminal=terminal)
        check = _check_spec(options, has_agent=bool(wanted), terminal=terminal)
        places = map(options.get, ("labels", "name", "cwd", "repo", "base", "branch", "dirty"))
        if terminal and (host or worktree or any(places)):
            raise FleetError(
                Code.BAD_INPUT,
                f"{terminal} has its name, host and folder already",
                "Leave those options out.",
            )
        if terminal and options.get("allow_control"):
            raise FleetError(Code.BAD_INPUT, "--allow-control is for a new job", "Leave --terminal out.")
        if worktree is not None and (options.get("cwd") is not None or options.get("repo") is not None):
            raise FleetError(Code.BAD_INPUT, "--worktree says where to run", "Leave --cwd and --repo out.")
        if host is not None:
            check_name(host, "host")
        request, source = await self._request(
            command, options, has_place=bool(terminal) or worktree is not None, has_agent=bool(wanted)
        )
        request.intent.MergeFrom(Intent(agent=wanted, check=check))
        await self._use_forge(request, source, [request.intent.agent], options)
        if terminal and request.intent.HasField("sandbox"):
            hint = "Leave --terminal out, or add --no-sandbox."
            raise FleetError(
                Code.BAD_INPUT, "a sandbox is for a new job, and this agent is to have one", hint
            )
        if terminal:
            if is_newer("0.2.0", (await self.connection.greet()).version):  # it would start a new job
                raise FleetError(
                    Code.FAILED, "the controller is too old for --terminal", "Run `orca-fleet hosts upgrade`."
                )
            return (await self.start_request(request))[0]
        if worktree is None:
            request.host = source.host(host)
        else:
            request.host, request.intent.worktree = host or "", check_name(worktree, "worktree")
        return (await self.start_request(request, source))[0]

    async def fan_out(
        self,
        command: Sequence[Argument] = (),
        *,
        agents: Sequence[str] = (),
        count: int = 1,
        hosts: Sequence[str] = (),
        each_host: bool = False,
        **options: Unpack[RunOptions],
    ) -> list[Job]:
        """Starts `count` copies of each agent, or of the command, as a group, all from the same commit.

        They go to `hosts` in turn, or else placed by free slots; `each_host` repeats them on every
        host. If only some start, the error's `jobs` has those.
        """
        if isinstance(agents, str) or isinstance(hosts, str):
            raise FleetError(Code.BAD_INPUT, "`agents` and `hosts` are lists of names")
        if not 0 < count < _MOST_COUNT:
            hint = "Give a --count of 1 or more." if count < 1 else "Give a smaller --count."
            raise FleetError(Code.BAD_INPUT, f"{count} copies cannot be started", hint)
        wanted = [self._agent(agent, options, None) for agent in agents]
        _check(options, command, has_agent=bool(agents))
        check = _check_spec(options, has_agent=bool(agents), terminal=None)
        request, source = await self._request(command, options, has_place=False, has_agent=bool(agents))
        request.intent.MergeFrom(Intent(check=check))
        named = [source.host(check_name(host, "host")) for host in dict.fromkeys(hosts)]
        if not named and (not each_host or source.clone_host):
            default = source.host(None)
            named = [default] if default else []
        request.fan_out.CopyFrom(FanOut(agents=wanted, count=count, hosts=named, each_host=each_host))
        if options.get("pr"):
            hint = "Leave it out, and use `orca-fleet pr` on the best of the group."
            raise FleetError(Code.BAD_INPUT, "--pr is for one job", hint)
        await self._use_forge(request, source, request.fan_out.agents, options)
        if not each_host and (unused := named[(len(wanted) or 1) * count :]):
            self._notice(f"no job is left for {', '.join(unused)}; --count or --each-host makes more")
        return await self.start_request(request, source)

    @internal
    async def agent_request(self, agent: str, options: RunOptions) -> tuple[RunRequest, Source]:
        """What `run` would send for that agent in a new worktree."""
        wanted = self._agent(agent, options, None)
        request, source = await self._request((), options, has_place=False, has_agent=True)
        request.intent.agent.CopyFrom(wanted)
        return request, source

    def _agent(self, agent: str, options: RunOptions, terminal: str | None) -> AgentIntent:
        prompt, draft = options.get("prompt"), options.get("draft", False)
        account, hibernate_after = options.get("account"), options.get("hibernate_after")
        model = options.get("model")
        if draft and prompt is None and options.get("issue") is None:
            raise FleetError(
                Code.BAD_INPUT, "--draft needs a prompt to put in the input box", "Add --prompt."
            )
        if hibernate_after is not None and not hibernate_after > 0:
            raise FleetError(Code.BAD_INPUT, "--hibernate-after needs some time", "Write it as 30m or 2h.")
        return AgentIntent(
            agent=check_name(agent, "coding agent"),
            rows=self.connection.agents_file.rows(),
            prompt="" if prompt is None else check_prompt(prompt),
            draft=draft,
            yolo=options.get("yolo", False),
            model="" if model is None else check_model(model),
            prefer=job_spec.mode(options.get("prefer")),
            terminal=terminal or "",
            account="" if account is None else check_name(account, "account"),
            hibernate_after=hibernate_after or 0,
            resume_at_reset=options.get("resume_at_reset", False),
        )

    async def _use_forge(
        self, request: RunRequest, source: Source, agents: Sequence[AgentIntent], options: RunOptions
    ) -> None:
        rounds = follow_ups.checked_rounds(
            options.get("rounds"), "--pr", is_following=options.get("pr", False)
        )
        if rounds and options.get("draft"):
            hint = "For a draft pull request, leave both out and use `orca-fleet pr JOB --draft --follow`."
            raise FleetError(
                Code.BAD_INPUT, "--draft leaves the prompt unsent, so --pr would wait for ever", hint
            )
        if not rounds and not options.get("verify", True):
            raise FleetError(Code.BAD_INPUT, "--no-verify goes with --pr", "Add that.")
        if options.get("issue") is None and not rounds:
            return
        from orca_fleet.client import run_to_pr

        if (issue := options.get("issue")) is not None:
            await run_to_pr.add_issue(self.connection, request, source, agents, issue)
        if rounds:
            await run_to_pr.prepare(request, source, rounds, self._notice, verify=options.get("verify", True))
        if source.worktree and request.HasField("publication"):
            request.publication.project.CopyFrom(source.worktree.project)

    async def _request(
        self, command: Sequence[Argument], options: RunOptions, *, has_place: bool, has_agent: bool
    ) -> tuple[RunRequest, Source]:
        name, cwd, control = options.get("name"), options.get("cwd"), _control(options)
        request = RunRequest(
            request_id=options.get("request_id") or request_ids.generate(),
            name="" if name is None else check_name(name, "job"),
            labels=options.get("labels"),
            replace=options.get("replace", False),
        )
        source = await sources.read(
            self.connection,
            options.get("repo"),
            options.get("base"),
            options.get("branch"),
            dirty=options.get("dirty", False),
            new_worktree=cwd is None and not has_place,
        )
        if request.replace and request.name:
            await receipts.send_for_names(self.connection, [request.name])
        env = {**source.env, **(options.get("env") or {})}
        intent = job_spec.command(command, env, tty=options.get("tty", True), size=options.get("size"))
        intent.log_limit = options.get("log_limit") or 0
        intent.memory_limit = options.get("memory") or 0
        intent.restart = options.get("restart", False)
        intent.refresh_env = options.get("refresh_env", False)
        sandbox = sandboxes.wanted(
            options, source.sandbox, by_default=has_agent and source.sandbox_by_default
        )
        if control:
            control.rows.CopyFrom(self.connection.agents_file.rows())
        intent.MergeFrom(Intent(control=control, new_worktree=source.worktree, sandbox=sandbox))
        request.intent.CopyFrom(intent)
        files = options.get("files", ())
        request.files.extend(await attachments.keep_for(self.connection, request.request_id, files))
        if not source.worktree and not has_place:
            request.caller_folder = bytes(checkouts.caller_folder())
            if cwd is not None:
                request.intent.folder = as_bytes(cwd)
        return request, source

    @internal
    async def start_shell(
        self,
        where: str,
        command: Sequence[Argument],
        *,
        tty: bool = False,
        size: tuple[int, int] | None = None,
        request_id: str | None = None,
    ) -> Job:
        """Starts a login shell or `command`: in a host's home, or in a job's folder and environment."""
        request = RunRequest(
            request_id=request_id or request_ids.generate(),
            intent=job_spec.command(command, {}, tty=tty, size=size),
        )
        request.intent.shell = True
        if where in (host.name for host in await self.listing.hosts()):
            request.host, request.intent.folder = where, b"~"
        else:
            try:
                request.intent.beside_job = (await self.listing.job(where)).id
            except FleetError as error:
                if error.code != Code.NOT_FOUND:
                    raise
                subject = "this job has started" if self.connection.in_job else "there is"
                raise FleetError(error.code, f"{subject} no job or host {where!r}", error.hint) from None
        return (await self.start_request(request))[0]

    @internal
    async def start_request(self, request: RunRequest, source: Source | None = None) -> list[Job]:
        start = self.connection.results.Start
        return self._jobs_in(await sources.start_from(self.connection, source or Source(), start, request))
