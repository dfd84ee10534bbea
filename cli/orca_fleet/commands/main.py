"""The `orca-fleet` program."""

import contextlib
import functools
import importlib
import itertools
import os
import pkgutil
import re
import signal
import sys
import traceback
from typing import NoReturn, TextIO, cast

import typer
import typer.core

from orca_fleet import commands
from orca_fleet.commands.invocation import OUR_FAILURE, Invocation, Overdue
from orca_fleet.commands.registry import JSON, VERBOSE, app, switch
from orca_fleet.terminal import console
from orca_proto import VERSION, job_variables
from orca_proto.errors import Code, FleetError
from orca_proto.verbs import VERBS

# Each module of this folder registers its commands as it is imported.
for _module in pkgutil.iter_modules(commands.__path__):
    importlib.import_module(f"{commands.__name__}.{_module.name}")


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: bool = switch("--version", "Print the version."),
    as_json: bool = JSON,
    verbose: bool = VERBOSE,
) -> None:
    """Run jobs on your own machines, close the laptop, and come back to status that is true."""
    cli: Invocation = context.obj
    cli.json, cli.verbose = as_json, verbose
    if version:
        cli.result({"version": VERSION}, f"orca-fleet {VERSION}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


@functools.cache
def _program() -> typer.core.TyperGroup:
    """Has only the commands of the table of verbs, in its order."""
    program = cast(typer.core.TyperGroup, typer.main.get_command(app))
    registered = program.commands
    program.commands = {}
    for name, verb in VERBS.items():
        program.commands[name] = command = cast(typer.core.TyperCommand, registered[name])
        command.rich_help_panel = verb.panel
    return program


def warm_up() -> None:
    """Does ahead of time what typer does on a command's first use, so that forks need not."""
    root = _program().make_context(None, [], resilient_parsing=True)
    for command in _program().commands.values():
        # A command keeps the help option of its first context, and has `-h` from the parent's.
        command.make_context(None, [], parent=root, resilient_parsing=True)


def _arguments() -> list[str]:
    """With none, a person at a terminal gets `top`. A job does not, as its terminal may be an agent's."""
    is_person = console.is_present() and job_variables.JOB not in os.environ
    return sys.argv[1:] or (["top"] if is_person and os.environ.get("TERM") != "dumb" else [])


def _run(cli: Invocation) -> int:
    try:
        status = _program().main(_arguments(), prog_name="orca-fleet", standalone_mode=False, obj=cli)
    except FleetError as error:
        return cli.fail(error)
    except typer.TyperException as error:
        cli.json = "--json" in itertools.takewhile(lambda word: word != "--", sys.argv)
        path = getattr(getattr(error, "ctx", None), "command_path", "orca-fleet")
        message = error.format_message() if hasattr(error, "format_message") else str(error)
        message = message.replace(": Value error, ", ": ")
        message = re.sub(r"(?<=://)[^\s)]+", "...", message)  # a URL that lacks its flag may hold a password
        return cli.fail(
            FleetError(Code.BAD_INPUT, message or "Missing command.", f"`{path} --help` has the usage.")
        )
    except UnicodeEncodeError:
        return cli.fail(FleetError(Code.BAD_INPUT, "a name or a setting is not valid UTF-8", "Rename it."))
    except Exception as error:
        if isinstance(error, console.OutputError):
            raise
        sys.stdout.flush()  # which fails again, if that was the cause
        if cli.verbose:
            traceback.print_exc()
        return cli.fail(
            FleetError(Code.INTERNAL, f"{type(error).__name__}: {error}", "--verbose shows where.")
        )
    return status or 0


def _unwritable(descriptor: int) -> TextIO:
    """Stands in for a closed stream. Otherwise one of our sockets would get its number, and its output."""
    os.dup2(os.open(os.devnull, os.O_RDONLY), descriptor)
    return open(descriptor, "w", encoding="utf-8")


def perform() -> int:
    sys.stdout = sys.stdout or _unwritable(1)
    sys.stderr = sys.stderr or _unwritable(2)
    cli = Invocation()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = _run(cli)
        sys.stdout.flush()
        sys.stderr.flush()
    except Overdue as overdue:  # even reporting the time-out was blocked
        status = overdue.code
    except BrokenPipeError:  # whoever was reading has gone
        status = 128 + signal.SIGPIPE
    except OSError as error:
        status = OUR_FAILURE if cli.passes_status_on else 1
        with contextlib.suppress(OSError):  # stderr may be what has failed
            cli.fail_to_print(error)
    return status


def main() -> NoReturn:
    os._exit(perform())  # gRPC's own shutdown takes longer than most commands
