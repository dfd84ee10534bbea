"""A sandboxed job is a job as any other."""

import json
import signal
import urllib.request

import psutil
import pytest

from tests.lab import homes, system
from tests.lab.sshd import with_mounts
from tests.lab.waiting import eventually

TRAPS = """
trap 'echo INT' INT; trap 'sleep 0.3; echo cleaned up; exit 7' TERM
echo ready; while :; do sleep 0.1; done
"""


def test_signals_stops_and_exit_codes_are_the_commands_own(lab):
    def ending(name):
        job = lab.becomes(name, "exited")
        return job["exit_code"], job["signal"], job["ended_by"]

    flags = ("--sandbox", "--cwd", lab.cwd)
    job = lab.run("traps", TRAPS, *flags)
    lab.prints("traps", "ready")
    assert "trap" in psutil.Process(job["pid"]).cmdline()[-1]
    lab.cli("send", "traps", "--key", "ctrl-c")
    lab.prints("traps", "INT")
    lab.cli("signal", "traps", "INT")
    eventually(lambda: lab.cli("logs", "traps").out.count("INT") == 2, "the second interrupt")
    lab.cli("stop", "traps")
    assert "cleaned up" in lab.cli("logs", "traps").out
    assert ending("traps") == (7, None, "stop")

    lab.run("code", "exit 139", *flags)
    lab.run("crash", "kill -SEGV $$", *flags, "--no-tty")
    lab.run("stubborn", "trap '' TERM HUP; echo ready; sleep 1000", *flags)
    lab.run(
        "leaves", "setsid sh -c 'touch up; exec sleep 1001' & until [ -e up ]; do sleep 0.05; done", *flags
    )
    assert ending("code") == (139, None, "itself")
    assert ending("crash") == (None, signal.SIGSEGV, "signal")
    lab.prints("stubborn", "ready")
    lab.cli("stop", "stubborn", "--grace", "0.1")
    assert ending("stubborn") == (None, signal.SIGKILL, "stop")
    assert ending("leaves") == (0, None, "itself")
    eventually(lambda: lab.running("1001"), "the process that it left")
    lab.cli("stop", "leaves")
    assert not lab.running("1001")
    eventually(
        lambda: not {"bwrap", "orca-proxy"} & {each.name() for each in lab.processes()}, "the sandboxes' end"
    )


def test_its_network_is_a_list_that_a_person_extends_and_it_outlives_the_relay(lab, internet):
    host = lab.sshd()
    internet.be_proxy_of(host)
    lab.add("big")
    lab.repository({"index.html": "served\n", "orca-fleet.toml": '[sandbox]\nhosts = ["*.listed.test"]\n'})
    script = f"""
        python3 -m http.server -b 127.0.0.1 {internet.port} >/dev/null 2>&1 &
        while read url; do curl -sS -w '%{{http_code}}\\n' $url; done
    """
    job = lab.run("job", script, "--sandbox", "--no-tty")

    def fetch(url, answer):
        lab.cli("send", "job", f"{url}\n")
        lab.prints("job", answer)

    fetch("a.listed.test/1", "a.listed.test/1\n200")
    fetch("other.test/2", "does not allow other.test:80")
    (message,) = lab.json("inbox", "--wait")["messages"]
    assert (message["type"], message["job"], message["refused"]) == ("refused", "job", "other.test:80")
    assert "other.test:80" in lab.cli("show", "job").out
    assert message["next"] in lab.cli("inbox").out
    assert internet.hosts == {"a.listed.test"}

    lab.kill(lab.relay_pid(host))
    eventually(lambda: lab.cli("send", "job", "", "--enter", status=None).returncode == 0, "the next relay")
    fetch("b.listed.test/3", "b.listed.test/3\n200")
    lab.cli(*message["next"].split()[1:])
    fetch("other.test/4", "other.test/4\n200")
    now = lab.job("job")
    assert (now["pid"], now["sandbox"]["refused"]) == (job["pid"], [])
    eventually(lambda: not lab.json("inbox")["messages"], "the message to go")

    # The host has a server of its own on that port.
    ports = eventually(lambda: lab.json("forward", "job")["ports"], "the dev server")
    assert [each["port"] for each in ports] == [internet.port]
    forward = lab.background("--json", "forward", "job", f"0:{internet.port}")
    (forwarded,) = json.loads(forward.stdout.readline())["forwards"]
    with urllib.request.urlopen(f"http://127.0.0.1:{forwarded['local_port']}/") as page:
        assert page.read() == b"served\n"


def test_git_works_in_it_with_submodules_and_large_files(lab, library):
    lab.git("lfs", "install", "--local")
    lab.commit({".gitattributes": "*.bin filter=lfs -text\n", "old.bin": "old and large\n"})
    script = """
        cat old.bin; echo new and large >new.bin; git add new.bin; git commit -qm Large
        git switch -qc side main; echo side >side; git add side; git commit -qm Side; git switch -q -
        echo draft >>README; git stash -q; git rebase -q side; git stash pop -q; git gc -q
        git config user.signingKey none; git branch -qD side
        cd lib; echo new >code; git commit -qam Newer
    """
    done = lab.cli("run", "--name", "job", "--sandbox", "--no-tty", "--wait", "--", "sh", "-ec", script)
    assert done.out == "old and large\n"
    lab.cli("merge", "job")
    files = {name: (lab.cwd / name).read_text() for name in ("new.bin", "side", "README", "lib/code")}
    assert files == {
        "new.bin": "new and large\n",
        "side": "side\n",
        "README": "hello\ndraft\n",
        "lib/code": "new\n",
    }
    lab.cli("rm", "job", "--worktree")
    assert not list(lab.relay_paths().sandboxes.iterdir())


def test_cp_uses_the_jobs_own_home_and_tmp_and_a_later_job_is_told_what_it_inherits(lab):
    lab.repository()
    homes.write(lab.laptop, {"notes": "the host's", "data/rows": "rows"})
    flags = ("--sandbox", "--no-tty", "--wait")
    script = f"echo one >/tmp/report; echo two >~/notes; ln -s {lab.laptop}/notes /tmp/link"
    lab.cli("run", "--name", "job", *flags, "--allow-read", "~/data", "--", "sh", "-c", script)
    for path in ("/tmp/report", "~/notes", "~/data/rows"):
        lab.cli("cp", f"job:{path}", ".")
    assert [(lab.cwd / name).read_text() for name in ("report", "notes", "rows")] == [
        "one\n",
        "two\n",
        "rows",
    ]
    assert "leads out of a sandbox" in lab.error("cp", "job:/tmp/link", ".", status=2)["message"]

    lab.cli("cp", "README", "job:/tmp/")
    lab.cli("cp", lab.laptop / "data", "job:.")
    lab.cli("cp", "job:data", "back")
    assert (lab.cwd / "back/rows").read_text() == "rows"
    later = lab.cli("run", "--worktree", "job", *flags, "--", "cat", "/tmp/README")
    assert (later.out, "already allows ~/data" in later.err) == ("hello\n", True)
    assert "git cannot commit" in lab.cli("run", "--cwd", lab.cwd, *flags, "--", "true").err


def test_what_cannot_be_had_is_refused_with_its_cause_and_leaves_no_job(lab):
    lab.repository()
    lab.cli("worktrees", "create", "open")
    (lab.laptop / "link").symlink_to(lab.home)
    (lab.laptop / "data/inner").mkdir(parents=True)
    cases = {
        ("--allow-read", "~/missing"): (f"the host has no {lab.laptop}/missing", "not_found"),
        ("--allow-read", "~"): ("would expose", "bad_input"),
        ("--allow-read", "~/link/controller"): ("orca-fleet's own files", "bad_input"),
        ("--allow-read", lab.relay_paths().runtime): ("orca-fleet's own files", "bad_input"),
        ("--allow-write", "/proc/sys"): ("the host's sockets, devices or processes", "bad_input"),
        ("--allow-write", "~/data", "--allow-read", "~/data/inner"): ("cannot be read-only", "bad_input"),
        ("--allow-read", "data"): ("no full path", "bad_input"),
        ("--allow-host", "https://example.org/"): ("cannot be allowed", "bad_input"),
        ("--cwd", "~"): ("a sandbox cannot work in", "bad_input"),
        ("--worktree", "open"): ("was made without a sandbox", "bad_input"),
        ("--env", "https_proxy=socks5://127.0.0.1:1"): ("is not an http:// URL", "failed"),
        ("--", "missing"): ("'missing' was not found in the sandbox", "not_found"),
    }
    for flags, (cause, code) in cases.items():
        done = lab.cli("--json", "run", "--sandbox", *flags, "--", "true", status=None)
        error = json.loads(done.out)["error"]
        assert (cause in error["message"], error["code"], bool(error["hint"])) == (True, code, True), error
    assert (
        "go with --sandbox" in lab.error("run", "--allow-host", "a.test", "--", "true", status=2)["message"]
    )
    assert not lab.json("ps", "--all")["jobs"]
    assert [each["name"] for each in lab.json("worktrees", "list")["worktrees"]] == ["open"]
    assert not list(lab.relay_paths().sandboxes.iterdir())


@pytest.mark.parametrize(
    ("program", "cause", "fix"),
    [
        (None, "bubblewrap, which is not installed", "apt-get install bubblewrap"),
        pytest.param(
            "echo 'bwrap: loopback: Failed RTM_NEWADDR' >&2; exit 1",
            "Failed RTM_NEWADDR",
            "user namespaces",
            marks=pytest.mark.extended,
        ),
    ],
)
def test_a_host_that_cannot_make_one_refuses_and_the_doctor_gives_the_fix(lab, program, cause, fix):
    host = lab.sshd(prefix=with_mounts(("--bind", "/dev/null", system.find("bwrap"))))
    if program:
        host.tool("bwrap", program)
    lab.add("big")
    error = lab.error("run", "--sandbox", "--cwd", lab.cwd, "--", "touch", "ran", status=1)
    assert cause in error["message"] and fix in error["hint"]
    assert not (lab.cwd / "ran").exists()
    assert not lab.json("ps", "--all")["jobs"]
    assert error["hint"] in json.dumps(lab.json("doctor", status=None))
