"""orca-fleet doctor."""

import dataclasses
from pathlib import Path

from orca_fleet.client.models.hosts import Check
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.registry import command, option, switch
from orca_fleet.render import host_text
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable

_LIBRARIES = ("asyncssh", "grpcio", "protobuf", "pyghostty", "pygit2", "sqlalchemy", "uv", "uvloop")
_LOG_LINES = 300


def show_checks(cli: Invocation, checks: list[Check]) -> int:
    healthy = all(check.status != "failed" for check in checks)
    cli.result({"ok": healthy, "checks": checks}, host_text.checks(checks))
    return 0 if healthy else 1


async def _report(cli: Invocation, checks: list[Check]) -> str:
    """It leaves out the hosts' targets, as an `exec:` command may hold a secret."""
    from importlib import metadata

    from orca_machine.daemon import lifecycle

    versions = [
        f"{each.name} {each.version}" for each in metadata.distributions() if each.name.lower() in _LIBRARIES
    ]
    sections = {"Checks": host_text.checks(checks), "Libraries": "\n".join(sorted(versions))}
    logs = {"the controller": lifecycle.logs(cli.fleet.connection.paths)}
    for host in await cli.fleet.hosts():
        try:
            connected = host.contact == "connected"
            logs[host.name] = await cli.fleet.host_log(host.name) if connected else host.contact
        except FleetError as error:
            logs[host.name] = error.message
    for name, log in logs.items():
        sections[f"The log of {name}"] = "\n".join(log.splitlines()[-_LOG_LINES:])
    return printable("\n".join(f"## {title}\n\n```\n{text}\n```\n" for title, text in sections.items()))


def _write(cli: Invocation, report: Path, text: str) -> None:
    try:
        report.write_text(text, encoding="utf-8")
    except OSError as error:
        raise FleetError(
            Code.BAD_INPUT, f"{report} cannot be written: {error.strerror}", "Name another file."
        ) from None
    cli.note(f"the report is in {report}")


async def _self_test(cli: Invocation, report: Path | None) -> int:
    from orca_fleet.self_test import runner
    from orca_fleet.self_test.report import as_text

    cli.finish_cleanly()
    result = await runner.run(cli.note)
    cli.partial_result(dataclasses.asdict(result), as_text(result))  # in case the file cannot be written
    if report:
        _write(cli, report, f"{as_text(result)}\n")
    cli.result(result, "")
    return 0 if result.ok else 1


@command("doctor")
async def _doctor(
    cli: Invocation,
    report: Path | None = option("FILE", "Also write the findings, versions and logs to FILE."),
    self_test: bool = switch("--self-test", "Instead, test a job from start to stop in a scratch fleet."),
) -> int:
    """Check the controller and every host, and say how to fix what is wrong."""
    if self_test:
        return await _self_test(cli, report)
    checks = await cli.fleet.doctor()
    if report:
        _write(cli, report, await _report(cli, checks))
    return show_checks(cli, checks)
