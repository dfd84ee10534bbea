"""Whatever `ssh HOST true` reaches, `hosts add` does: each set-up ends in a job that survives a cut link."""

import json
import shlex
import subprocess
from typing import NamedTuple

import pytest

from orca_fleet import Fleet
from tests.lab import pythons
from tests.lab.files import contents
from tests.lab.logins import PASSWORD, TwoFactors
from tests.lab.sshd import new_key, with_mounts
from tests.lab.waiting import eventually

COUNT = 'i=0; until [ -e ~/stop ]; do i=$((i+1)); echo $i; sleep 0.02; done; echo "$i $FROM_RC" > ~/last'


class SetUp(NamedTuple):
    host: object
    # The link that is cut, if it is not the host's own.
    link: object = None
    # What a person has to do once it is back.
    log_in: object = lambda: None
    from_rc: str = ""


def relay_python(lab):
    checks = lab.json("hosts", "doctor", "big")["checks"]
    return next(check["detail"] for check in checks if check["name"] == "python")


def two_jump_hosts(lab):
    hops, lab.shortcuts = [], False  # the upload shows which way the bytes go
    for name, config in (("gate", []), ("middle", ["ProxyJump gate"]), ("big", ["ProxyJump middle"])):
        key = lab.laptop / f"{name}.key"
        hops.append(lab.sshd(name, config=[*config, f"IdentityFile {key}"], known=name != "middle"))
        hops[-1].authorized_keys.write_text(new_key(key))
    refused = lab.error("hosts", "add", "big", "--ssh-config", lab.ssh_config, status=1)
    assert refused["code"] == "host_key_unknown" and str(hops[1].link.port) in refused["message"]
    lab.add("big", "--accept-new-host-key")
    assert all(hop.link.carried["up"] > 1_000_000 for hop in hops)
    return SetUp(hops[2], hops[0].link)


def password_then_code(lab):
    factors = TwoFactors(lab)
    add = ("hosts", "add", "big", "--ssh-config", lab.ssh_config)
    assert "needs authentication" in lab.error(*add, status=1)["message"]
    factors.answer(lab.terminal(*add))

    def log_in():
        refused = lab.contact("big", "refused")
        dials = factors.host.link.dials
        assert "needs authentication" in refused["reason"] and "hosts login big" in refused["hint"]
        assert lab.error("run", "--host", "big", "--", "true", status=3) and factors.host.link.dials == dials
        factors.answer(lab.terminal("hosts", "login", "big"))
        lab.kill(relay := lab.relay_pid(factors.host))  # which must cost no further login
        eventually(lambda: lab.json("hosts", "show", "big")["relay"]["pid"] not in (None, relay))
        assert factors.attempts == 4
        kept = contents((lab.home / "controller").iterdir())
        assert kept and not any(PASSWORD.encode() in data for data in kept.values())

    return SetUp(factors.host, log_in=log_in)


def locked_down(lab):
    """No lab host has sftp. This one's /tmp is noexec too."""
    own = lab.folder / "big"
    mounts = [("--bind", own, own), ("--rbind", "/tmp", "/tmp"), ("-o", "remount,bind,noexec", "/tmp")]
    big = lab.host(options=["DisableForwarding yes", "MaxSessions 1"], prefix=with_mounts(*mounts))
    assert "policy of its sshd forbids" in lab.error("forward", "big", f"0:{big.port}", status=1)["message"]
    relay = lab.relay_pid(big)
    lab.cli("hosts", "upgrade", "big", "--force")
    with Fleet(lab.home) as fleet:
        dials = big.link.dials
        jobs = [fleet.run(["cat"], host="big", cwd="~").id for _ in range(15)]
        assert all(fleet.screen(jobs[number % 15]) for number in range(100))
        fleet.remove(*jobs, stop=True)
    assert big.link.dials == dials and lab.relay_pid(big) != relay
    return SetUp(big)


def noisy(shell, rc, text):
    def set_up(lab):
        big = lab.sshd(shell=shell)
        (big.home / rc).parent.mkdir(parents=True, exist_ok=True)
        (big.home / rc).write_text(text)
        login = ["ssh", "-F", lab.ssh_config, "big"]
        if shell != "dash":  # which reads its file only in a login with no command
            login.append("true")
        said = subprocess.run(login, env=lab.env, input=b"", capture_output=True)
        assert said.stdout.startswith(b"\x1b[31mLinux") and b"oops" in said.stderr
        lab.add("big", "--dir", '~/it\'s a "dir"!')
        assert (big.home / 'it\'s a "dir"!/current').exists()
        lab.cwd = lab.cwd.rename(lab.laptop / "my 'repo'!")
        return SetUp(big, from_rc=shell)

    return set_up


def only_python_38(lab):
    big = lab.sshd(python=pythons.installed("3.8"))
    lab.env |= pythons.offered_to_uv(lab.folder)
    lab.add("big")
    found = relay_python(lab)
    assert found.startswith(pythons.OWN) and f"{big.root}/layers/python-" in found
    sent = big.link.carried["up"]
    assert "up to date" in lab.cli("hosts", "upgrade", "big").err and big.link.carried["up"] - sent < 100_000
    return SetUp(big)


def another_python_minor(lab):
    lab.online()
    big = lab.host(python=pythons.installed(pythons.OTHER))
    assert relay_python(lab).startswith(pythons.OTHER)
    return SetUp(big)


def exec_target(lab):
    big = lab.sshd()
    added = lab.cli(
        "--json", "hosts", "add", "big", "exec:" + shlex.join(["ssh", "-F", str(lab.ssh_config), "big"])
    )
    assert json.loads(added.out)["transport"] == "exec"
    return SetUp(big)


NOISE = "printf '\\033[31mLinux riscv64'; sh -c 'echo oops >&2'\n"
SET_UPS = {
    "a chain of two jump hosts": two_jump_hosts,
    "a password and then a one-time code": password_then_code,
    "no forwarding, one session and no sftp": locked_down,
    "a noisy tcsh": noisy("tcsh", ".tcshrc", NOISE + "setenv FROM_RC tcsh\n"),
    "an exec target": exec_target,
}
EXTENDED_SET_UPS = {
    "a noisy fish": noisy("fish", ".config/fish/config.fish", NOISE + "set -x FROM_RC fish\n"),
    "a noisy dash": noisy("dash", ".profile", NOISE + "export FROM_RC=dash\n"),
    "only Python 3.8": only_python_38,
    "another Python minor": another_python_minor,
}


@pytest.mark.parametrize(
    "set_up",
    [pytest.param(each, id=name) for name, each in SET_UPS.items()]
    + [pytest.param(each, id=name, marks=pytest.mark.extended) for name, each in EXTENDED_SET_UPS.items()],
)
def test_a_host_is_added_and_its_job_survives_a_cut_link(lab, set_up):
    host, link, log_in, from_rc = set_up(lab)
    link = link or host.link
    lab.repository()

    with Fleet(lab.home) as fleet:
        job = fleet.run(["sh", "-c", COUNT], host="big", name="count", repo=lab.cwd)
        link.cut()
        eventually(lambda: fleet.job("count").verdict == "unverifiable")
        link.restore()
        log_in()
        eventually(lambda: fleet.job("count").verdict == "live", lambda: fleet.job("count"))
        assert fleet.job("count").pid == job.pid
        (host.home / "stop").touch()
        assert fleet.wait("count")[0].exit_code == 0
        numbers = b"".join(fleet.logs("count")).split()

    last, *variable = (host.home / "last").read_text().split()
    assert numbers == [b"%d" % number for number in range(1, int(last) + 1)] and variable == from_rc.split()
