import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orca_proto.errors import FleetError
from orca_proto.names import check_name, printable


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("", "empty"),
        ("a/b", "'/'"),
        ("a b", "a space"),
        ("-a", "starts with '-'"),
        ("a\n", r"'\n'"),
        ("x" * 65, "longer"),
        ("a.lock", "git"),
    ],
)
def test_a_bad_name_is_refused_with_its_cause(name, cause):
    with pytest.raises(FleetError) as refusal:
        check_name(name, "job")

    assert cause in refusal.value.message and refusal.value.hint


@given(
    st.lists(st.sampled_from(["a", "0", ".", "-", "_", "lock", "@", "{", "HEAD"]), max_size=5).map("".join)
)
def test_every_name_that_we_accept_makes_a_branch_that_git_accepts(name):
    try:
        check_name(name, "job")
    except FleetError:
        return

    assert subprocess.run(["git", "check-ref-format", f"refs/heads/orca/{name}"]).returncode == 0


@given(st.text(st.sampled_from("\x1b[]0;m\x07\\\x9b\r\nab\u202e")))
def test_printable_text_holds_nothing_that_a_terminal_obeys(text):
    assert not set(printable(text)) & set("\x1b\x07\x9b\r\u202e")
