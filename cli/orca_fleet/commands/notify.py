"""orca-fleet notify ..."""

import dataclasses

from orca_fleet.client.models.alerts import AlertRule
from orca_fleet.commands import options
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import REQUEST_ID
from orca_fleet.commands.registry import argument, command, group, option
from orca_fleet.render import layout
from orca_proto.alert_events import EVENTS
from orca_proto.errors import Code, FleetError

group("notify", "Get alerts when a job needs you. Hosts send them, so this machine may be off.")

RULE_ID = argument("ID", "The rule, as `notify list` names it.")


def _headers(lines: list[str] | None) -> dict[str, str]:
    if any(":" not in line for line in lines or ()):
        raise FleetError(Code.BAD_INPUT, "a header has no colon", "Write it as 'Name: value'.")
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines or ())}


def _failures(rule: AlertRule) -> list[str]:
    return [f"{each.host}: {each.failure}" for each in rule.tallies if each.failure]


def _events(rule: AlertRule) -> str:
    return "what needs you, has failed or has finished" if rule.selective else ",".join(rule.on)


def _show(cli: Invocation, as_json: object, rules: list[AlertRule]) -> None:
    rows = [
        (
            rule.id,
            ",".join(rule.hosts) or "all",
            sum(each.delivered for each in rule.tallies),
            sum(each.pending for each in rule.tallies),
            sum(each.dropped for each in rule.tallies),
            f"{rule.command or f'{rule.webhook} ({rule.format})'}  on {_events(rule)}",
        )
        for rule in rules
    ]
    table = layout.table(("ID", "HOSTS", "SENT", "PENDING", "DROPPED", "TO"), rows)
    cli.result(as_json, table if rows else "there are no rules")
    for rule in rules:
        for failure in _failures(rule):
            cli.note_unless_json(f"{rule.id} last failed on {failure}")


@command("notify add")
async def _add(
    cli: Invocation,
    host: list[str] | None = options.host_option("By default every host, including future ones."),
    program: str | None = option("CMD", "Run this with sh on the host, with JSON on stdin.", "--command"),
    webhook: str | None = option("URL", "POST to this from the host."),
    on: list[str] | None = option("EVENT", f"{', '.join(EVENTS)}. By default, what is worth waking for."),
    form: str | None = option("json|ntfy|slack|discord", "By default, chosen from the URL.", "--format"),
    header: list[str] | None = option("'NAME: VALUE'", "A header for the webhook."),
    request_id: str | None = REQUEST_ID,
) -> None:
    """Add a rule: a command to run or a webhook to call when something happens on a host."""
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


@command("notify list")
async def _list(cli: Invocation) -> None:
    """List the rules, with counts of their alerts."""
    rules = await cli.fleet.alert_rules()
    uncovered = sorted({host for rule in rules for host in rule.uncovered})
    _show(cli, {"rules": rules, "uncovered": uncovered}, rules)
    if uncovered:
        cli.note_unless_json(f"the counts leave out {', '.join(uncovered)}, which could not be asked")


@command("notify remove")
async def _remove(cli: Invocation, rule_id: str = RULE_ID, request_id: str | None = REQUEST_ID) -> None:
    """Remove a rule, and its undelivered alerts."""
    cli.result(await cli.fleet.remove_alert_rule(rule_id, request_id=request_id), f"removed {rule_id}")


@command("notify test")
async def _test(cli: Invocation, rule_id: str = RULE_ID) -> None:
    """Send a test alert from each of a rule's hosts."""
    rule = await cli.fleet.test_alert_rule(rule_id)
    sent = "\n".join(f"{each.host}: delivered" for each in rule.tallies if each.delivered)
    problems = [*_failures(rule), *(f"{host}: it could not be asked" for host in rule.uncovered)]
    if sent and not problems:
        cli.result(rule, sent)
        return
    cli.partial_result(dataclasses.asdict(rule), sent)
    code = Code.UNREACHABLE if rule.uncovered and not _failures(rule) else Code.FAILED
    raise FleetError(code, "\n".join(problems) or f"none of its hosts is left: {', '.join(rule.hosts)}")
