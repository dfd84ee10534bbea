import os

import pytest

from orca_machine.files import globbing


def test_a_glob_finds_what_pathlib_does_but_passes_over_no_folder_that_it_cannot_read(tmp_path, monkeypatch):
    for name in ("logs/HEAD", "logs/refs/a/b", "logs/refs/.hidden", "trees/one/HEAD", "trees/file"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "logs/refs/loop").symlink_to(tmp_path / "nowhere")
    for pattern in ("*", "logs/HEAD", "logs/**/*", "trees/*/HEAD", "absent/*"):
        assert sorted(globbing.glob(tmp_path, pattern)) == sorted(tmp_path.glob(pattern))

    def refuse(path):
        raise PermissionError(path)

    monkeypatch.setattr(os, "scandir", refuse)
    with pytest.raises(PermissionError):
        globbing.glob(tmp_path, "*")
