import os

import pytest

from orca_machine.files import atomic


def test_a_file_gets_its_mode_whatever_the_umask_is(tmp_path):
    before = os.umask(0o177)
    try:
        atomic.write(tmp_path / "script", b"new", mode=0o700)
    finally:
        os.umask(before)

    assert (tmp_path / "script").stat().st_mode & 0o777 == 0o700


def test_a_refused_write_leaves_the_old_file_and_no_other(tmp_path):
    atomic.write(tmp_path / "file", b"first", replace=False)

    with pytest.raises(FileExistsError):
        atomic.write(tmp_path / "file", b"second", replace=False)

    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {"file": b"first"}


def test_a_link_replaces_one_that_leads_nowhere(tmp_path):
    atomic.symlink(tmp_path / "link", "old")
    atomic.symlink(tmp_path / "link", "new")

    assert [os.readlink(each) for each in tmp_path.iterdir()] == ["new"]


def test_the_leftovers_of_one_name_are_removed_and_nothing_else(tmp_path):
    for name in ("file", ".file.0badc0de", ".other.0badc0de"):
        (tmp_path / name).touch()

    atomic.remove_leftovers(tmp_path, "file")
    atomic.remove_leftovers(tmp_path / "missing")

    assert sorted(os.listdir(tmp_path)) == [".other.0badc0de", "file"]
