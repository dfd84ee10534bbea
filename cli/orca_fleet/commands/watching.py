"""orca-fleet report and top."""

import importlib.util
import sys

from orca_fleet.commands import completion, options
from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.options import DETACH_KEY, PREDICT
from orca_fleet.commands.registry import argument, command, option
from orca_fleet.render import layout, report_text
from orca_fleet.terminal import console
from orca_proto.errors import Code, FleetError

# The second is for those who have made the first their detach key.
_NEXT_KEYS = ("ctrl-]", "ctrl-\\")


def check_installed() -> None:
    if not importlib.util.find_spec("orca_fleet.views"):
        raise FleetError(
            Code.FAILED,
            "the copy of orca-fleet that hosts are sent lacks this command",
            "Run it where you installed it.",
        )


@command("report")
async def _report(
    cli: Invocation,
    plan: str | None = argument("[PLAN]", "Only this plan, with every task.", completion.plans, default=None),
    since: str | None = option("DURATION", "How far back, such as 12h. By default the last day of work."),
) -> None:
    """Tell what has finished, what has failed and what waits for you, with the next command for each."""
    report = await cli.fleet.report(plan, since=options.duration(since))
    cli.result(report, report_text.text(report, layout.width(), sys.maxsize if plan else layout.height()))


@command("top")
async def _top(
    cli: Invocation,
    detach_key: str = option("KEY", "The key that goes from a pane to the list.", default=DETACH_KEY.default),
    next_key: str | None = option(
        "KEY", "The key that goes to the next job that needs you. By default ctrl-]."
    ),
    predict: str = PREDICT,
) -> None:
    """Work in your jobs' terminals, beside the list of all. --json prints the lists once."""
    check_installed()
    list_key = console.detach_pattern(detach_key)
    if next_key is None:
        next_key = next(key for key in _NEXT_KEYS if console.detach_pattern(key) != list_key)
    if console.detach_pattern(next_key) == list_key:
        raise FleetError(Code.BAD_INPUT, "--next-key and --detach-key are the same key", "Change one.")
    if cli.json:
        from orca_fleet.views.overview import Overview

        return cli.result(await Overview(cli.fleet).snapshot(), "")
    if not console.is_present():
        raise FleetError(
            Code.BAD_INPUT, "top needs a terminal", "`ps --watch` and `top --json` work without one."
        )
    from orca_fleet.top import workspace

    return await workspace.run(detach_key, next_key, predict)
