"""A plan as its user wrote it: reading, checking, and filling in the defaults."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from orca_fleet.client import job_spec, user_files
from orca_fleet.client.models.jobs import Preference
from orca_proto import follow_ups, task_graph
from orca_proto.errors import Code, FleetError, unknown
from orca_proto.names import as_bytes, check_model, check_name
from orca_proto.prompts import check_prompt
from orca_proto.v1.agents_pb2 import AgentIntent
from orca_proto.v1.plans_pb2 import TaskSpec

# The size of the file, and of the plan with its defaults and prompt files. It travels as one message.
PLAN_LIMIT = 8 << 20

_Keys = TypeVar("_Keys", bound=msgspec.Struct)
_Text = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]*\Z")]
_Line = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]*\Z", max_length=follow_ups.CHECK_LIMIT)]
_LAUNCH_KEYS = ("agent", "model", "yolo", "agent_args", "prefer", "account", "resume_at_reset")
_PROMPT_KEYS = ("prompt", "prompt_file", "issue", "job")
_AGENT_KEYS = (*_LAUNCH_KEYS, *_PROMPT_KEYS)
_WORK_KEYS = ("prompt", "prompt_file", "command")


class TaskKeys(msgspec.Struct, frozen=True):
    id: str = ""
    needs: list[str] = []
    agent: str = ""
    model: str = ""
    prompt: str | None = None
    prompt_file: _Text | None = None
    # Its number or its URL.
    issue: int | _Text | None = None
    command: _Text | list[_Text] | None = None
    check: _Line = ""
    fixes: Annotated[int, msgspec.Meta(ge=0, le=follow_ups.MOST_FIXES)] | None = None
    # In seconds.
    check_timeout: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None
    resolve: bool = False
    restart: bool = False
    sandbox: bool | None = None
    keep_work: bool = False
    gate: _Line | None = None
    attempts: Annotated[int, msgspec.Meta(ge=1, le=20)] | None = None
    allow_stale_base: bool = False
    host: str = ""
    labels: dict[str, str] = {}
    cwd: _Text | None = None
    base: _Text = ""
    env: dict[_Text, _Text] = {}
    yolo: bool = False
    agent_args: list[_Text] = []
    prefer: Preference = "terminal"
    account: str = ""
    resume_at_reset: bool = False
    job: str = ""
    # In seconds.
    warn_after: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None


class _PlanKeys(msgspec.Struct, frozen=True):
    name: str | None = None
    max_parallel: Annotated[int, msgspec.Meta(ge=1, le=task_graph.MOST_TASKS)] | None = None
    defaults: dict[str, Any] = {}
    task: list[dict[str, Any]] = []


@dataclass(frozen=True)
class PlanFile:
    name: str
    max_parallel: int
    # A revision, as is each task's `base` where it differs.
    base: str
    tasks: list[TaskSpec]


def _parse(keys: Mapping[str, Any], kind: type[_Keys]) -> _Keys:
    known = kind.__struct_fields__
    if others := keys.keys() - set(known):
        raise unknown("key", min(others), known, f"The keys are {', '.join(known)}.")
    try:
        return msgspec.convert(keys, kind)
    except msgspec.ValidationError as error:
        raise FleetError(
            Code.BAD_INPUT, str(error).replace("`$.", "`"), "docs/plans.md has the format."
        ) from None


def _with_defaults(own: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """A default that is for the other kind of task, another agent or another placement does not apply."""
    unsuited = set(_WORK_KEYS) if own.keys() & set(_WORK_KEYS) else set()
    if "issue" in own:
        unsuited.add("command")
    if "command" in own or ("command" in defaults and not unsuited):
        resolves = own.get("resolve", defaults.get("resolve"))  # then the launch keys are the resolver's
        unsuited.update(_PROMPT_KEYS if resolves else _AGENT_KEYS)
    if "job" in own:
        unsuited.update((*_LAUNCH_KEYS, "host", "labels", "cwd", "env"))
    if "agent" in defaults and own.get("agent", defaults["agent"]) != defaults["agent"]:
        unsuited.add("model")
    keys = {key: value for key, value in defaults.items() if key not in unsuited}
    for key, value in own.items():
        both = isinstance(value, dict) and isinstance(keys.get(key), dict)
        keys[key] = keys[key] | value if both else value
    return keys


def _launch(keys: TaskKeys) -> AgentIntent:
    return AgentIntent(
        agent=keys.agent and check_name(keys.agent, "coding agent"),
        model=keys.model and check_model(keys.model),
        yolo=keys.yolo,
        resume_at_reset=keys.resume_at_reset,
        prefer=job_spec.mode(keys.prefer),
        account=keys.account and check_name(keys.account, "account"),
    )


class Reader:
    def __init__(self, folder: Path) -> None:
        """Prompt files are looked for from `folder`."""
        self._prompt = cache(lambda name: user_files.text(folder / os.path.expanduser(name)))

    def task(self, given: Mapping[str, Any]) -> TaskSpec:
        keys = _parse(given, TaskKeys)
        if not keys.id:
            raise FleetError(Code.BAD_INPUT, "it has no id", 'Add id = "NAME".')
        if (sum(getattr(keys, key) is not None for key in _WORK_KEYS) or keys.issue is not None) != 1:
            raise FleetError(
                Code.BAD_INPUT, "it needs exactly one of prompt, prompt_file and command, or an issue"
            )
        if keys.gate is not None and not keys.gate.strip():
            raise FleetError(Code.BAD_INPUT, "its gate is empty", "Write the question, or leave the key out.")
        if keys.base and keys.cwd is not None:
            raise FleetError(Code.BAD_INPUT, "base is for a worktree, and with cwd it gets none")
        spec = TaskSpec(
            id=keys.id,
            needs=keys.needs,
            check=keys.check,
            fixes=keys.fixes,
            check_seconds=keys.check_timeout or 0,
            resolve=keys.resolve,
            keep_work=keys.keep_work,
            gate=keys.gate or "",
            attempts=keys.attempts or 0,
            allow_stale_base=keys.allow_stale_base,
            host=keys.host and check_name(keys.host, "host"),
            labels=keys.labels,
            base=keys.base,
            job=keys.job,
            warn_seconds=keys.warn_after or 0,
        )
        if keys.command is None:
            spec.intent.CopyFrom(job_spec.command(keys.agent_args, keys.env, tty=True))
            spec.intent.agent.CopyFrom(self._agent(keys))
            if keys.issue is not None:
                spec.issue.url = str(keys.issue)
        else:
            unsuited = _PROMPT_KEYS if keys.resolve else _AGENT_KEYS
            if key := next((key for key in unsuited if key in given), None):
                raise FleetError(
                    Code.BAD_INPUT, f"{key} is for an agent, and this is a command", "Take one out."
                )
            if not "".join(keys.command).strip():
                raise FleetError(Code.BAD_INPUT, "its command is empty")
            argv = ["sh", "-c", keys.command] if isinstance(keys.command, str) else keys.command
            spec.intent.CopyFrom(job_spec.command(argv, keys.env, tty=False))
            spec.intent.restart = keys.restart
            if keys.agent:
                spec.resolver.CopyFrom(job_spec.command(keys.agent_args, keys.env, tty=True))
                spec.resolver.agent.CopyFrom(_launch(keys))
        if keys.sandbox:
            spec.intent.sandbox.SetInParent()
        spec.unconfined = keys.sandbox is False
        if keys.cwd is not None:
            spec.intent.folder = as_bytes(keys.cwd)
        return spec

    def _agent(self, keys: TaskKeys) -> AgentIntent:
        if not keys.agent and not keys.job:
            raise FleetError(
                Code.BAD_INPUT, "it has a prompt and no agent", 'Add agent = "NAME", or put it in [defaults].'
            )
        agent = _launch(keys)
        if keys.prompt is not None:
            agent.prompt = check_prompt(keys.prompt)
        elif keys.prompt_file is not None:
            agent.prompt = check_prompt(self._prompt(keys.prompt_file))
        return agent

    def tasks(self, tables: Iterable[Mapping[str, Any]], defaults: Mapping[str, Any]) -> list[TaskSpec]:
        specs, size = [], 0
        for number, own in enumerate(tables, 1):
            try:
                specs.append(self.task(_with_defaults(own, defaults)))
            except FleetError as error:
                raise task_graph.in_task(str(own.get("id") or f"number {number}")[:100], error) from None
            if (size := size + specs[-1].ByteSize()) > PLAN_LIMIT:
                fault = f"with its defaults and prompt files, the plan is larger than {PLAN_LIMIT >> 20} MiB"
                raise FleetError(Code.BAD_INPUT, fault, "Split it, or keep long texts in the repository.")
        return specs


def in_file(path: Path, error: FleetError) -> FleetError:
    return FleetError(error.code, f"{path}: {error.message}", error.hint)


def read(path: Path) -> PlanFile:
    content = user_files.text(path, PLAN_LIMIT)
    try:
        keys = _parse(tomllib.loads(content), _PlanKeys)
        name = path.stem if keys.name is None else keys.name
        try:
            defaults = _parse(keys.defaults, TaskKeys)
        except FleetError as error:
            raise FleetError(error.code, f"[defaults]: {error.message}", error.hint) from None
        if "id" in keys.defaults:
            raise FleetError(Code.BAD_INPUT, "[defaults] has an id", "Each task has its own.")
        task_graph.check_count(len(keys.task))
        shared = {key: value for key, value in keys.defaults.items() if key != "base"}
        tasks = Reader(path.parent).tasks(keys.task, shared)
        task_graph.ordered(name, tasks)
    except (ValueError, RecursionError) as error:
        raise FleetError(
            Code.BAD_INPUT, f"{path} is not TOML: {error}", "docs/plans.md has the format."
        ) from None
    except FleetError as error:
        raise in_file(path, FleetError(Code.BAD_INPUT, error.message, error.hint)) from None
    return PlanFile(name, keys.max_parallel or 0, defaults.base, tasks)
