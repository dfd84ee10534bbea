"""orca-fleet notify ..."""

import dataclasses
from typing import Annotated

import typer

from orca_fleet.client.models.alerts import AlertRule
from orca_fleet.commands import options
from orca_fleet.commands.invocation import Invocation, command
from orca_fleet.commands.options import RequestId
from orca_fleet.render import job_text
from orca_proto.errors import Code, FleetError

app = typer.Typer(
    help="Be told when a job wants you. Its host sends the alert, so this machine may be off.",
    no_args_is_help=True,
)

RuleId = Annotated[str, typer.Argument(metavar="ID", help="The rule, as `notify list` names it.")]


def _headers(lines: list[str] | None) -> dict[str, str]:
    if any(":" not in line for line in lines or ()):
        raise FleetError(Code.BAD_INPUT, "a header has no colon", "Write it as 'Name: value'.")
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines or ())}


def _failures(rule: AlertRule) -> list[str]:
    return [f"{each.host}: {each.failure}" for each in rule.tallies if each.failure]


def _show(cli: Invocation, as_json: object, rules: list[AlertRule]) -> None:
    rows = [
        (
            rule.id,
            ",".join(rule.hosts) or "all",
            *(
                sum(getattr(each, count) for each in rule.tallies)
                for count in ("delivered", "pending", "dropped")
            ),
            f"{rule.command or f'{rule.webhook} ({rule.format})'}  on {','.join(rule.on)}",
        )
        for rule in rules
    ]
    header = ("ID", "HOSTS", "SENT", "PENDING", "DROPPED", "TO")
    cli.result(as_json, job_text.table(header, rows, len(header)) if rows else "there are no rules")
    for rule in () if cli.json else rules:
        for failure in _failures(rule):
            cli.note(f"{rule.id} last failed on {failure}")


@command(app, "add")
async def _add(
    cli: Invocation,
    host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="H", help="By default every host, later ones too.", autocompletion=options.complete_hosts
        ),
    ] = None,
    program: Annotated[
        str | None,
        typer.Option("--command", metavar="CMD", help="Run by sh on the host, with JSON on stdin."),
    ] = None,
    webhook: Annotated[str | None, typer.Option(metavar="URL", help="Sent a POST from the host.")] = None,
    on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="EVENT", help="waiting, blocked, done, exited, task-failed or question; by default all."
        ),
    ] = None,
    form: Annotated[
        str | None,
        typer.Option("--format", metavar="json|ntfy|slack|discord", help="By default, chosen from the URL."),
    ] = None,
    header: Annotated[
        list[str] | None, typer.Option(metavar="'NAME: VALUE'", help="Sent with the webhook.")
    ] = None,
    request_id: RequestId = None,
) -> None:
    """Add a rule: a command or a webhook, fired by the host on which something happens."""
    rule = await cli.fleet.add_alert_rule(
        command=program,
        webhook=webhook,
        hosts=host or (),
        on=[event for each in on or () for event in each.split(",")],
        format=form,
        headers=_headers(header),
        request_id=request_id,
    )
    _show(cli, rule, [rule])


@command(app, "list")
async def _list(cli: Invocation) -> None:
    """List the rules, and how their alerts have fared."""
    rules = await cli.fleet.alert_rules()
    uncovered = sorted({host for rule in rules for host in rule.uncovered})
    _show(cli, {"rules": rules, "uncovered": uncovered}, rules)
    if uncovered and not cli.json:
        cli.note(f"the counts leave out {', '.join(uncovered)}, which could not be asked")


@command(app, "remove")
async def _remove(cli: Invocation, rule_id: RuleId, request_id: RequestId = None) -> None:
    """Remove a rule, with its alerts that have not been delivered."""
    cli.result(await cli.fleet.remove_alert_rule(rule_id, request_id=request_id), f"removed {rule_id}")


@command(app, "test")
async def _test(cli: Invocation, rule_id: RuleId) -> None:
    """Have each host of a rule send one alert now, and say how that went."""
    rule = await cli.fleet.test_alert_rule(rule_id)
    sent = "\n".join(f"{each.host}: delivered" for each in rule.tallies if each.delivered)
    problems = [*_failures(rule), *(f"{host}: it could not be asked" for host in rule.uncovered)]
    if sent and not problems:
        cli.result(rule, sent)
        return
    cli.partial = dataclasses.asdict(rule)
    if sent and not cli.json:
        print(sent)
    code = Code.UNREACHABLE if rule.uncovered and not _failures(rule) else Code.FAILED
    raise FleetError(code, "\n".join(problems) or f"none of its hosts is left: {', '.join(rule.hosts)}")
