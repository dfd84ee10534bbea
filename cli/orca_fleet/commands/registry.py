"""How a function becomes a command. Its verb also needs a row in orca_proto/verbs.py."""

import inspect
import re
from collections.abc import Awaitable, Callable
from typing import Any

import typer
import typer.core

from orca_fleet.commands.invocation import Invocation

_Function = Callable[..., Awaitable[int | None]]

# Every command that has the long flag has the short one too, unless it has another use for the letter.
SHORT_FLAGS = {
    "--host": "-H",
    "--name": "-n",
    "--agent": "-a",
    "--prompt": "-p",
    "--wait": "-w",
    "--follow": "-f",
    "--stdin": "-i",
}
_OPTION = re.compile(r"--?[A-Za-z][\w-]*(=.*)?|--[\w-]+", re.DOTALL)


def looks_like_option(word: str) -> bool:
    """Text may start with a dash too, as a Markdown list does."""
    return bool(_OPTION.fullmatch(word))


def switch(flag: str, help: str, *short: str, panel: str | None = None) -> Any:
    return typer.Option(False, flag, *short, help=help, rich_help_panel=panel)


def either(flag: str, help: str, panel: str | None = None) -> Any:
    """`--NAME` or `--no-NAME`. None if neither is given."""
    return typer.Option(
        None, f"{flag}/--no-{flag.removeprefix('--')}", help=help, show_default=False, rich_help_panel=panel
    )


def option(
    metavar: str, help: str, *flags: str, default: object = None, panel: str | None = None, **settings: Any
) -> Any:
    """Takes a value. Without `flags` it is named after its parameter. With `default=...` it is required."""
    return typer.Option(default, *flags, metavar=metavar, help=help, rich_help_panel=panel, **settings)


def argument(
    metavar: str, help: str, complete: Callable[..., list[str]] | None = None, default: object = ...
) -> Any:
    """The usage line shows `metavar` as it is, so write [NAME] if it is optional and NAME... for several."""
    return typer.Argument(default, metavar=metavar, help=help, autocompletion=complete, show_default=False)


JSON = switch("--json", "Print JSON on stdout, and nothing else.")
VERBOSE = switch("--verbose", "Print a debug log on stderr.")


def _hide_types(parameters: list[Any]) -> None:
    """typer prints Python's types, such as <bool> after a switch, and has no setting against that."""
    for parameter in parameters:
        if parameter.param_type_name == "argument" or parameter.is_flag:
            parameter.display_type_rich = lambda ctx: None
        parameter.min = parameter.max = None


class Command(typer.core.TyperCommand):
    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        by_flag = {flag: each for each in self.params for flag in each.opts}
        for long, short in SHORT_FLAGS.items():
            if long in by_flag and short not in by_flag:
                by_flag[long].opts.append(short)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_types(self.get_params(ctx))
        super().format_help(ctx, formatter)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Our metavars have their own brackets and dots, to which typer would add more."""
        return [
            "[OPTIONS]",
            *(str(each.metavar) for each in self.params if each.param_type_name == "argument"),
        ]

    def options_with_values(self) -> set[str]:
        return {name for each in self.params if not getattr(each, "is_flag", True) for name in each.opts}


class _Group(typer.core.TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Without a subcommand, a group lists."""
        default = next((name for name in ("list", "status") if name in self.commands), None)
        is_bare = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        if default and is_bare and not ctx.resilient_parsing:
            args = [default, *args]
        return super().parse_args(ctx, args)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name == "ls":
            cmd_name = "ps" if "ps" in self.commands else "list"
        return super().get_command(ctx, cmd_name)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_types(self.get_params(ctx))
        super().format_help(ctx, formatter)


app = typer.Typer(
    name="orca-fleet",
    cls=_Group,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_groups = {"": app}


def group(verb: str, help: str) -> None:
    """Registers a verb that has subcommands."""
    _groups[verb] = typer.Typer(cls=_Group, help=help, no_args_is_help=True)
    app.add_typer(_groups[verb], name=verb)


def command(words: str, *, cls: type[Command] = Command, **settings: Any) -> Callable[[_Function], None]:
    """Registers `async def f(cli: Invocation, ...)` as, say, "stop" or "hosts add".

    Its docstring is the help, and it returns the exit status. --json and --verbose are added.
    If it has a row in job_rules.py, its job may be left out or cut short, and it gets the whole name.
    """
    verb, _, name = words.rpartition(" ")

    def register(function: _Function) -> None:
        async def with_whole_names(cli: Invocation, arguments: dict[str, object]) -> int | None:
            from orca_fleet.commands import choosing

            await choosing.fill_in(cli, words, arguments)
            return await function(cli, **arguments)

        def run(
            context: typer.Context, as_json: bool = JSON, verbose: bool = VERBOSE, **arguments: object
        ) -> int:
            cli: Invocation = context.obj
            cli.json = cli.json or as_json
            cli.verbose = cli.verbose or verbose
            return cli.run(with_whole_names(cli, arguments))

        context, *common, _ = inspect.signature(run).parameters.values()
        own = list(inspect.signature(function).parameters.values())[1:]
        parameters = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in (context, *own, *common)]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        _groups[verb].command(name, cls=cls, help=inspect.getdoc(function), **settings)(run)

    return register
