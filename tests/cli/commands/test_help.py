import re

import pytest
import typer

from orca_fleet.commands.invocation import Invocation
from orca_fleet.commands.main import app


def every_command(command, words=()):
    yield words, command
    for name, each in getattr(command, "commands", {}).items():
        yield from every_command(each, (*words, name))


@pytest.fixture
def help_of(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    program = typer.main.get_command(app)

    def printed(*words):
        program.main([*words, "--help"], prog_name="orca-fleet", standalone_mode=False, obj=Invocation())
        return capsys.readouterr().out

    return printed


def test_no_help_shows_a_python_type_and_none_loses_words_to_markup(help_of):
    for words, command in every_command(typer.main.get_command(app)):
        printed = help_of(*words)

        assert not re.search(r"<\w|<=", printed), words
        assert [each.name for each in command.params if each.help not in printed] == [], words


def test_the_usage_line_shows_arguments_as_they_are_declared(help_of):
    assert "Usage: orca-fleet hosts add [OPTIONS] NAME [TARGET] " in help_of("hosts", "add")
    assert "Usage: orca-fleet stop [OPTIONS] [JOB]... " in help_of("stop")
