"""A real machine's reboot and power cut, with its own systemd and cron."""

import json
import platform
import shlex
from pathlib import Path

import pytest

from orca_relay.reboots.rules import GO_ON, QUOTE
from tests.lab import planner, pythons
from tests.lab.planner import night
from tests.lab.vm import PATIENCE, PYTHON, VirtualMachine

# Ann may have linger, and without it her processes end at logout. Bob is refused it.
HOMES = {"ann": "/home/ann 100% a", "bob": "/home/bob 5% b"}
LOGIND = "[Login]\nKillUserProcesses=yes\nKillOnlyUsers=ann\n"
POLKIT = """polkit.addRule(function (action, subject) {
    if (subject.user == "bob" && action.id.indexOf("linger") >= 0) return polkit.Result.NO;
});
"""
BOBS_LINES = '# Café  \nMAILTO=""\n\n5 4 * * *\tdate +\\%F >"$HOME/day" \n'
# Any user may write there.
SHARED = "/srv/lab"


@pytest.fixture
def vm(lab, webhook):
    if platform.machine() != "x86_64":
        pytest.skip("the VM's image is built only on x86-64")
    if pythons.OWN != PYTHON:  # the relay's libraries have to be fetched
        lab.online()
    vm = VirtualMachine(lab.folder / "vm", webhook.port)
    try:
        vm.boot()
        vm.run("systemctl is-system-running --wait || true")  # until then only root may log in
        for user, home in HOMES.items():
            vm.add_user(user, home)
        vm.write("/etc/systemd/logind.conf.d/lab.conf", LOGIND)
        vm.write("/etc/polkit-1/rules.d/10-lab.rules", POLKIT)
        vm.write(f"{SHARED}/worker.py", Path(planner.__file__).with_name("night_worker.py").read_text())
        vm.run(f"chmod 777 {SHARED}; systemctl restart systemd-logind; crontab -u bob -", BOBS_LINES)
        yield vm
    finally:
        vm.cut_power()


class Owner:
    """The user, and an administrator who watches the machine without logging in as them."""

    def __init__(self, lab, vm):
        self.lab, self.vm = lab, vm

    def cli(self, *arguments):
        """Returns all that it prints. `lab.cli` would not wait long enough."""
        process = self.lab.background(*arguments)
        out, err = process.communicate(timeout=PATIENCE)
        assert process.returncode == 0, f"{arguments} exited {process.returncode}:\n{out}{err}"
        return out.decode() if "--json" in arguments else (out + err).decode()

    def json(self, *arguments):
        return json.loads(self.cli("--json", *arguments))

    def add(self, user):
        return self.cli("hosts", "add", user, "--ssh-config", self.vm.ssh_config, "--slots", "8")

    def check(self, user, name):
        (found,) = [each for each in self.json("hosts", "doctor", user)["checks"] if each["name"] == name]
        assert found["status"] == "ok", found
        return found["detail"]

    def serve(self, user, name, *flags):
        """Starts a command that comes back after a reboot."""
        script = f"echo $$ >/tmp/{name}.pid; {note(name)}; exec sleep infinity"
        self.cli(
            "run", "--host", user, "--name", name, "--cwd", "~", "--restart", *flags, "--", "sh", "-c", script
        )
        self.has_noted(name)

    def process(self, name, file):
        """A file in /proc of a command that `serve` has started."""
        return self.vm.run(f"cat /proc/$(cat /tmp/{name}.pid)/{file}")

    def has_noted(self, *words):
        """Waits until each has been noted in this boot."""

        def notes():
            return self.vm.run("cat /tmp/notes.* || true").split()

        self.vm.until(lambda: set(words) <= set(notes()), lambda: f"{words} in {notes()}")

    def leave(self):
        self.cli("controller", "stop")

    def come_back(self):
        """An emulated machine may take longer to log in to than a command waits."""

        def contacts():
            return {host["contact"] for host in self.json("hosts", "list")["hosts"]}

        self.vm.until(lambda: contacts() == {"connected"}, contacts)

    def logins(self):
        """The users who have come in by SSH in this boot."""
        return set(self.vm.run(r"journalctl -b -u ssh | grep -oP 'Accepted publickey for \K\w+'").split())

    def told(self, job):
        lines = self.vm.run(f"cat {SHARED}/told").splitlines()
        return [text for name, text in map(json.loads, lines) if name == job]


def note(word):
    """A line of shell. Debian empties /tmp at boot."""
    return f'echo {word} >>"/tmp/notes.$USER"'


def waits(word):
    return f"{note(word)}; until [ -e {SHARED}/go ]; do sleep 1; done"


def write_plan(lab):
    def touches(name, *needs):
        return {"command": f"echo {name} >{name}", "needs": needs}

    tasks = {
        "left": night("RUN echo left >README"),
        "right": night("RUN echo right >README"),
        "both": night(needs=["left", "right"], resolve=True, check="grep left README && grep right README"),
        "turn": night("RUN touch early", f"RUN {waits('turn')}; echo turn >turn"),
        "checked": night("FIX echo fixed >fixed", check=f"{waits('check')}; test -e fixed"),
        **{name: touches(name, "both") for name in ("a", "b")},
        **{name: touches(name, "turn") for name in ("c", "d")},
        "e": touches("e", "checked"),
        "review": night("RUN echo review >review", needs=["a", "b", "c", "d", "e"], resolve=True),
        "last": touches("last", "review"),
    }
    text = f'[defaults]\nhost = "ann"\nenv.TOLD = "{SHARED}/told"\n'
    for task, keys in tasks.items():
        text += f'[[task]]\nid = "{task}"\n'
        text += "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    (lab.laptop / "night.toml").write_text(text)
    (lab.home / "agents.toml").write_text(
        f"[night]\ncommand = ['python3', '-IS', '{SHARED}/worker.py']\n"
        "protocol = 'acp'\nstructured = ['--acp']\n"
    )
    return lab.laptop / "night.toml"


def add_hosts(user, vm):
    said = user.add("ann")
    assert "starts at boot, by the systemd user unit" in said and "linger has been turned on" in said
    assert "KillUserProcesses" not in said and user.check("ann", "survival")
    assert "systemd user unit" in user.check("ann", "autostart")

    assert "starts at boot, by the line" in user.add("bob")
    assert "in the crontab" in user.check("bob", "autostart") and user.check("bob", "survival")
    table = vm.run("crontab -u bob -l")
    assert table.startswith(f"{BOBS_LINES}@reboot ") and table.count("\n") == BOBS_LINES.count("\n") + 1
    assert vm.run("ls /var/lib/systemd/linger") == "ann\n"


def reboot_during_a_plan(user, vm, lab, webhook):
    user.cli("dispatch", write_plan(lab))
    user.has_noted("turn", "check")

    def states():
        return {task["id"]: task["state"] for task in user.json("tasks", "list")["tasks"]}

    vm.until(lambda: {states()[name] for name in "ab"} == {"completed"}, states)
    user.cli("prompt", "night.turn", "RUN echo queued >>queued")
    user.leave()
    vm.until(lambda: " ann " not in vm.run("loginctl list-sessions"), "the end of Ann's logins")
    assert user.process("capped", "comm") == "sleep\n"

    vm.reboot()
    user.has_noted("turn", "check", "capped", "server")
    vm.run(f"touch {SHARED}/go")
    (alert,) = vm.until(lambda: webhook.taken, "an alert")
    assert (alert["event"], alert["title"], alert["host"]) == ("plan-done", "night has completed", "ann")
    assert "12 tasks completed" in alert["text"]
    assert user.logins() == {"root"} and not lab.controller_pid()


def read_the_report(user, lab):
    user.come_back()
    user.vm.until(lambda: not user.json("report", "night")["running"], "the tasks' news")
    assert user.cli("report", "night").startswith("12 finished")
    report = user.json("report", "night")
    assert len(report["finished"]) == 12
    assert not any(report[key] for key in ("failed", "waiting", "running", "uncovered"))
    assert {task["attempts"] for task in user.json("tasks", "list")["tasks"]} == {1}
    first, go_on, queued = user.told("night.turn")
    assert (go_on, queued) == (GO_ON + QUOTE + first, "RUN echo queued >>queued")
    assert not user.told("two writers")

    user.cli("merge", "night")
    assert lab.git("ls-files").split() == sorted(
        [*"abcde", "README", "early", "fixed", "last", "queued", "review", "turn"]
    )
    assert sorted((lab.cwd / "README").read_text().split()) == ["left", "right"]
    assert (lab.cwd / "queued").read_text() == "queued\n"


def upgrade(user):
    """The relays that it replaces are those that systemd and cron have started."""
    jobs = {"ann": "capped", "bob": "server"}
    for host, name in jobs.items():
        before = user.json("show", name)
        assert "its relay is now version" in user.cli("hosts", "upgrade", host, "--force")
        after = user.json("show", name)
        assert (after["verdict"], after["pid"]) == ("live", before["pid"])


def cut_the_power(user, vm):
    user.serve("bob", "fresh")
    user.leave()
    vm.cut_power()
    vm.boot()
    user.has_noted("capped", "server", "fresh")
    assert "cron.service" in user.process("server", "cgroup")
    assert "/user@" in user.process("capped", "cgroup")
    assert user.logins() == {"root"}
    user.come_back()


def uninstall(user, vm):
    for name in ("capped", "server", "fresh"):
        user.cli("rm", "--stop", name)
    for host, home in HOMES.items():
        assert "no longer starts at boot" in user.cli("hosts", "remove", host, "--uninstall")
        assert vm.run(f"find {shlex.quote(home)} -name '*orca-fleet*'") == ""
    assert vm.run("crontab -u bob -l") == BOBS_LINES
    assert "orca-fleet" not in vm.run("systemctl --user --machine ann@ list-unit-files")
    vm.until(lambda: "orca-fleet" not in vm.run("ps -ww -u ann,bob -o args"), "the relays' end")


@pytest.mark.extended
@pytest.mark.timeout(3600)
def test_work_goes_on_through_a_real_reboot_and_a_power_cut_with_nobody_logged_in(lab, vm, webhook):
    user = Owner(lab, vm)
    lab.repository()
    add_hosts(user, vm)
    user.cli("notify", "add", "--webhook", vm.listener_url)
    user.serve("ann", "capped", "--memory", "100M")
    user.serve("bob", "server")

    reboot_during_a_plan(user, vm, lab, webhook)
    read_the_report(user, lab)
    upgrade(user)
    cut_the_power(user, vm)

    (rule,) = user.json("notify", "list")["rules"]
    assert len(webhook.taken) == 1 and not any(each["pending"] for each in rule["tallies"])
    assert "Traceback" not in user.cli("hosts", "logs", "ann") + user.cli("hosts", "logs", "bob")
    uninstall(user, vm)
