"""Whose processes logind ends at logout, by the rules of logind.conf(5)."""

import getpass
import os

import pytest

from orca_relay import login_session

ME = f'as 2 "someone" "{getpass.getuser()}"'
OTHERS = 'as 1 "someone"'


@pytest.mark.parametrize(
    ("switch", "only", "spared", "is_at_risk"),
    [
        ("true", "as 0", "as 0", True),
        ("false", "as 0", "as 0", False),
        ("true", OTHERS, "as 0", False),
        ("false", ME, OTHERS, True),
        ("true", ME, ME, False),
    ],
)
def test_the_lists_of_users_come_before_the_switch(tmp_path, monkeypatch, switch, only, spared, is_at_risk):
    for name, lines in {"busctl": f"b {switch}\n{only}\n{spared}", "loginctl": "Linger=no"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{lines}'\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    assert bool(login_session.risk()) is is_at_risk
