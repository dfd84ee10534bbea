import os
import subprocess

import pytest

from orca_deploy import platforms
from orca_proto.errors import FleetError
from tests.lab.sshd import with_mounts
from tests.lab.waiting import eventually


def installed(host):
    """Every file of the install, with when it was written."""
    files = [host.root / "current", *host.root.glob("bundles/**/*"), *host.root.glob("layers/**/*.py")]
    return {path: (path.lstat().st_ino, path.lstat().st_mtime_ns) for path in files}


def failure(lab, *flags, status=1):
    error = lab.error("hosts", "add", "big", "--ssh-config", lab.ssh_config, *flags, status=status)
    assert len(lab.json("hosts", "list")["hosts"]) == 1
    return error


def test_the_host_needs_none_of_our_libraries_and_adding_it_twice_changes_nothing(lab, big):
    assert subprocess.run([big.bin / "python3", "-c", "import grpc"], capture_output=True).returncode == 1
    job = lab.run("work", "sleep 1000")
    before = lab.json("hosts", "show", "big")["relay"], installed(big), lab.cli("events").out
    sent = big.link.carried["up"]

    lab.add("big")

    assert (lab.json("hosts", "show", "big")["relay"], installed(big), lab.cli("events").out) == before
    assert big.link.carried["up"] - sent < 100_000 and lab.job("work")["pid"] == job["pid"]
    assert lab.error("hosts", "add", "big", "elsewhere.invalid", status=2)["code"] == "name_taken"
    assert (
        "under another name"
        in lab.error("hosts", "add", "twin", "big", "--ssh-config", lab.ssh_config, status=2)["message"]
    )
    moved = lab.error("hosts", "set", "big", "--dir", "other", status=1)
    assert "hosts remove big" in moved["hint"] and not (big.home / "other").exists()
    assert "':'" in lab.error("hosts", "set", "big", "--dir", "a:b", status=2)["message"]


def test_a_removed_host_keeps_its_jobs_and_brings_them_back_when_added_again(lab, big):
    job = lab.run("work", "sleep 1000")

    assert "1 job on big was not stopped" in lab.cli("hosts", "remove", "big").err
    assert lab.json("ps")["jobs"] == []
    lab.add("renamed", "big")

    assert [(each["host"], each["verdict"], each["pid"]) for each in lab.json("ps")["jobs"]] == [
        ("renamed", "live", job["pid"])
    ]
    assert "work: its process is running" in lab.cli("hosts", "logs", "renamed").out


def test_an_upload_that_is_cut_leaves_nothing_and_the_next_one_works(lab):
    lab.shortcuts = False
    big = lab.sshd()
    big.link.shape(bits_a_second=20e6)
    adding = lab.background("hosts", "add", "big", "--ssh-config", lab.ssh_config)
    eventually(lambda: list(big.root.glob("layers/.new-*")), "the upload")
    big.link.cut()

    assert adding.wait(60) == 3
    eventually(lambda: not big.root.exists(), "the host's clean-up")
    big.link.shape()
    big.link.restore()
    lab.add("big")
    assert sorted(os.listdir(big.root)) == ["bundles", "current", "layers", big.state.name]


def test_a_python_that_is_too_old_or_missing_is_named(lab):
    big = lab.sshd()
    big.tool("oldpython", '[ "$1" = -V ] && echo Python 3.8.10')

    assert "Python 3.8.10" in failure(lab, "--python", "oldpython")["message"]
    assert "--python" in failure(lab, "--python", "/no/such; touch owned")["hint"]
    assert sorted(os.listdir(big.home)) == [".bashrc", ".profile"]


def test_a_folder_mounted_noexec_is_named(lab):
    root = lab.folder / "big/home/.orca-fleet"
    root.mkdir(parents=True)
    big = lab.sshd(prefix=with_mounts(("-t", "tmpfs", "-o", "noexec", "none", root)))

    error = failure(lab)

    assert "noexec" in error["message"] and "--dir" in error["hint"] and os.listdir(big.inside(root)) == []


def test_a_login_that_runs_no_shell_is_named(lab):
    lab.sshd(options=["ForceCommand echo This account is for file transfer only."])

    assert "for file transfer only" in failure(lab)["message"]


@pytest.mark.parametrize("lingers", [False, True])
def test_where_systemd_kills_at_logout_the_relay_takes_a_scope_or_the_user_is_warned(lab, lingers):
    """With stand-ins for systemd's tools, which answer as their manuals say."""
    big = lab.sshd()
    big.tool("busctl", "echo b true; echo as 0; echo as 0")
    big.tool("loginctl", f"echo Linger={'yes' if lingers else 'no'}")
    big.tool("systemd-run", 'echo "$*" >> ~/scopes; while [ "$1" != -- ]; do shift; done; shift; exec "$@"')

    added = lab.add("big")

    scopes = big.home / "scopes"
    assert ("loginctl enable-linger" in added.err) != lingers
    assert (scopes.exists() and "supervise" in scopes.read_text()) == lingers


@pytest.mark.parametrize(
    ("host", "named"),
    [
        (("Linux", "x86_64", "glibc 2.17"), "glibc 2.28 or later.*glibc 2.17"),
        (("Linux", "x86_64", ""), "another C library"),
        (("Linux", "riscv64", "glibc 2.40"), "riscv64"),
        (("FreeBSD", "x86_64", ""), "FreeBSD"),
    ],
)
def test_a_platform_that_the_libraries_are_not_built_for_is_refused_by_name(host, named):
    with pytest.raises(FleetError, match=named):
        platforms.of(*host)
