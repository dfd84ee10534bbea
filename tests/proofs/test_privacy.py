"""What another user of either machine could reach, however careless the umask."""

import os
import stat
from pathlib import Path

import psutil

from orca_machine.paths import controller_paths
from tests.lab.files import under

SECRET = "pelican-in-the-env"


def is_shut(path, top):
    """Whether it, or a folder between it and `top`, lets nobody else in."""
    way = [each for each in (path, *path.parents) if each.is_relative_to(top) and each != top]
    try:
        return any(not stat.S_IMODE(each.lstat().st_mode) & 0o077 for each in reversed(way))
    except FileNotFoundError:  # it has gone since it was listed
        return True


def test_no_socket_file_or_argument_of_ours_is_open_to_others(lab):
    before = os.umask(0)
    try:
        lab.shortcuts = False
        lab.env.pop("ORCA_FLEET_STANDBY", None)
        big = lab.sshd("big")
        (big.home / ".bashrc").write_text("umask 0\n")
        lab.repository()
        theirs = {*under(lab.laptop), *under(big.home)}
        lab.add("big")
        for host in ("big", "local"):
            lab.run(f"on-{host}", "echo ready; exec cat", "--host", host, "--env", "KEY", env={"KEY": SECRET})
            lab.terminal("attach", f"on-{host}").sees("ready")
    finally:
        os.umask(before)

    runtimes = [controller_paths(lab.home).runtime, lab.relay_paths().runtime, lab.relay_paths(big).runtime]
    for top in (lab.laptop, big.home):
        made = {path for path in under(top) if not path.is_relative_to(lab.cwd)} - theirs
        assert len(made) > 20 and not [path for path in made if not is_shut(path, top)]
    assert all(is_shut(folder, folder.parent) for folder in runtimes)
    sockets = []
    for process in lab.processes():
        try:
            if process.name() != "sshd":
                assert SECRET not in " ".join(process.cmdline())
                assert not [each for each in process.net_connections("inet") if not each.raddr]
                sockets += [each.laddr for each in process.net_connections("unix") if each.laddr]
        except psutil.NoSuchProcess:
            continue
    assert len(sockets) > 5 and {Path(each).parent for each in sockets} == set(runtimes)
