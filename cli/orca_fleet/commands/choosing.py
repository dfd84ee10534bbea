"""Filling in the job of a command whose name was left out or cut short, by the rules of job_rules.py."""

import os
import re
from typing import Any

from orca_fleet.client.models.jobs import TIMEOUT_GRACE_SECONDS, Job
from orca_fleet.commands import job_choices, job_rules, options
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.job_choices import Choice, Survey
from orca_fleet.commands.job_rules import Caller, Effect, Rule, Step
from orca_fleet.render import layout
from orca_fleet.terminal import console
from orca_proto.errors import NO_ANSWER, Code, FleetError

_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_SHORT_ID = re.compile("[0-9a-f]{1,3}")
# An error has room for this many names.
_MOST_NAMED = 8


def _caller(cli: Invocation, arguments: dict[str, Any]) -> Caller:
    if cli.json or arguments.get("request_id") or not (os.isatty(0) and os.isatty(2)):
        return Caller.SCRIPT
    return Caller.PERSON if console.was_typed() else Caller.TERMINAL


def _can_ask() -> bool:
    """Under `| less`, that has the keys."""
    return console.is_present() and os.environ.get("TERM") != "dumb"


async def _named(cli: Invocation, word: str) -> list[Job]:
    """What the controller takes the word for."""
    try:
        return await cli.fleet.named(word)
    except FleetError as error:
        if error.code not in (Code.NOT_FOUND, Code.BAD_INPUT):
            raise
        return []


async def _is_whole(cli: Invocation, word: str, *, or_group: bool) -> bool:
    """Spares the usual case a listing of every job."""
    return any(
        word in (job.name, job.id) or (or_group and word == job.group) for job in await _named(cli, word)
    )


async def _is_the_job(cli: Invocation, rule: Rule, word: str) -> bool:
    """For a lone argument. An empty one is a variable that was not set."""
    if not _NAME.fullmatch(word):
        return not word
    if rule.lone == "by its form":
        return True
    return word not in console.ALLOWS and not word.isdigit() and await _is_whole(cli, word, or_group=True)


async def _shift(cli: Invocation, verb: str, rule: Rule, arguments: dict[str, Any]) -> None:
    """Moves a lone argument on to the next parameter, unless it is the job."""
    first = arguments[rule.parameter]
    if not rule.then or arguments[rule.then] is not None or arguments.get("text") is not None:
        return
    if first is not None and not await _is_the_job(cli, rule, first):
        arguments[rule.parameter], arguments[rule.then] = None, first
    elif rule.needed:
        hint = f"`orca-fleet {verb} --help` has the usage."
        if first and rule.lone == "by its form":
            hint = f"A single word is taken for the job. To send it, write `orca-fleet {verb} JOB {first}`."
        raise FleetError(Code.BAD_INPUT, f"Missing argument {rule.needed!r}.", hint)


def _as_one(choices: list[Choice]) -> list[Choice]:
    """A group and its own jobs are one answer: the group."""
    for group in choices:
        if group.members and all(each is group or each.job in group.members for each in choices):
            return [group] if len(choices) > 2 else [each for each in choices if each.job]
    return choices


def _listed(choices: list[Choice]) -> str:
    more = f" and {len(choices) - _MOST_NAMED} more" if len(choices) > _MOST_NAMED else ""
    return ", ".join(each.name for each in choices[:_MOST_NAMED]) + more


def _doubt(found: Survey) -> str:
    return f"{', '.join(found.uncovered)} cannot be asked, and may have other jobs" if found.uncovered else ""


def _refusal(verb: str, rule: Rule, prefix: str, found: Survey) -> FleetError:
    choices = found.choices
    if prefix:
        hint = f"Give a whole name: {_listed(choices)}."
        return FleetError(Code.NOT_FOUND, f"there is no job {prefix!r}", hint)
    if len(choices) > 1 or (choices and rule.effect in (Effect.CHANGES, Effect.ENDS)):
        return FleetError(Code.BAD_INPUT, f"`{verb}` needs a job's name", f"Name one: {_listed(choices)}.")
    if found.uncovered and rule.effect not in (Effect.CHANGES, Effect.ENDS):
        hint = f"Name the job, such as {_listed(choices)}." if choices else "Try again once it is back."
        return FleetError(Code.UNREACHABLE, f"no job was named; {_doubt(found)}", hint)
    return FleetError(Code.NOT_FOUND, f"there is no {rule.wanted}", "`orca-fleet ps --all` lists the jobs.")


async def _is_worktree(cli: Invocation, name: str, host: str | None, found: Survey) -> bool:
    """A worktree outlasts its job, and only its host knows of it then."""
    from orca_fleet.client.listing import locate

    try:
        entries = await locate(cli.fleet.connection, name, host=host)
    except FleetError as error:
        if error.code in NO_ANSWER and not found.uncovered:
            found.uncovered.append("a host")
        return False
    return any(entry.worktree.name == name for entry in entries)


async def _refuse_short_id(cli: Invocation, word: str) -> None:
    """A script's `stop db`, once db has gone, would otherwise stop a job whose id starts so."""
    jobs = await _named(cli, word) if _SHORT_ID.fullmatch(word) else []
    if jobs and jobs[0].id.startswith(word) and word not in (jobs[0].name, jobs[0].group):
        hint = f"If you mean {jobs[0].name}, give its name, or four characters or more of its id."
        raise FleetError(Code.NOT_FOUND, f"there is no job {word!r}", hint)


async def _candidates(
    cli: Invocation, rule: Rule, caller: Caller, word: str | None, arguments: dict[str, Any]
) -> Survey | None:
    """What `word` may stand for. None if it is to be passed on as it is."""
    is_person = caller is Caller.PERSON
    if word is not None:
        if not is_person and rule.effect is Effect.ENDS and not arguments.get("request_id"):
            await _refuse_short_id(cli, word)
        may_be_prefix = _NAME.fullmatch(word) and (is_person or rule.effect is Effect.READS)
        if not may_be_prefix or await _is_whole(cli, word, or_group=rule.groups or not is_person):
            return None
    prefix, host = word or "", None if rule.then == "host" else arguments.get("host")
    found = await job_choices.survey(cli.fleet, rule, prefix, host, arguments.get("repo"))
    if prefix:
        by_name = [job for job in found.jobs if job.name.startswith(prefix)]
        by_id = [job for job in found.jobs if not job.name.startswith(prefix)]
        # With none that fits, the command itself says what is wrong with the job.
        fitting = [*found.choices, *(job_choices.of_job(job) for job in by_id if rule.fits(job))]
        found.choices = fitting or list(map(job_choices.of_job, [*by_name, *by_id]))
        if prefix in found.whole_names or not found.choices or (by_id and not is_person):
            return None
        if rule.worktrees and await _is_worktree(cli, prefix, host, found):
            return None
    elif asked := arguments.get("question"):
        found.choices = [each for each in found.choices if each.question == asked]
        if not found.choices and not found.uncovered:
            raise FleetError(Code.NOT_ASKED, f"no agent asks {asked}", "It may have been answered.")
    if prefix or rule.effect is Effect.READS:
        found.choices = _as_one(found.choices)
    return found


async def _choose(
    cli: Invocation, verb: str, rule: Rule, caller: Caller, prefix: str, found: Survey
) -> Choice:
    import asyncio

    names = [each.name for each in found.choices]
    step = job_rules.next_step(rule.effect, caller, prefix, names, covered=not found.uncovered)
    if step is Step.TAKE:
        cli.note_unless_json(layout.joined("; ", f"{verb} {names[0]}", _doubt(found)))
        return found.choices[0]
    if step is Step.REFUSE or not _can_ask():
        raise _refusal(verb, rule, prefix, found)
    from orca_fleet.terminal import picker

    rows = [(each.name, each.host, each.about) for each in found.choices]
    if (picked := await picker.pick(verb, rows, _doubt(found))) is None:
        raise asyncio.CancelledError
    cli.note(f"{verb} {names[picked]}")
    return found.choices[picked]


async def fill_in(cli: Invocation, verb: str, arguments: dict[str, Any]) -> None:
    """Changes a command's `arguments` so that they name their jobs in full."""
    rule = job_rules.rule_for(verb, arguments)
    if rule is None or (not arguments[rule.parameter] and arguments.get(rule.unless)):
        return
    from orca_fleet.client.jobs import within

    caller, seconds = _caller(cli, arguments), options.duration(arguments.get("timeout"))
    await _shift(cli, verb, rule, arguments)

    async def whole(word: str | None) -> str | None:
        async with within(seconds, word or "a job", grace=TIMEOUT_GRACE_SECONDS):
            found = await _candidates(cli, rule, caller, word, arguments)
        if found is None:
            return word
        choice = await _choose(cli, verb, rule, caller, word or "", found)
        if "question" in arguments:  # the one that was shown, and no later one
            arguments["question"] = arguments["question"] or choice.question
        # While the picker was open, another job may have got the name.
        return choice.job.id if choice.job and rule.effect is Effect.ENDS else choice.name

    given = arguments[rule.parameter]
    if rule.parameter == "jobs":
        arguments["jobs"] = [await whole(word) for word in given or [None]]
    else:
        arguments[rule.parameter] = await whole(given)
    if arguments.get("other"):
        arguments["other"] = await whole(arguments["other"])
