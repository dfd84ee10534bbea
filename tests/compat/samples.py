"""A sample is a whole fleet's files as one version left them, and what that version said about them."""

import json
import shutil
import tarfile
import tempfile
from pathlib import Path

from orca_machine.daemon import lifecycle
from tests.lab.lab import Lab
from tests.lab.waiting import eventually

FOLDER = Path(__file__).with_name("samples")
QUESTIONS = [
    *("ps --all", "hosts list", "events", "tasks list", "inbox", "notify list", "devices list"),
    *(
        "logs work --raw",
        "screen work",
        "diff work",
        "worktrees list --host local",
        "accounts list --host local",
    ),
    *("transcript chat", "transcript chat --events", "dispatch plan.toml --dry-run"),
]
START = ["run", "--name", "work", "--host", "local", "--request-id", "once", "--env-file", "job.env", "--"]
START += ["sh", "-c", r'echo "$A $B $(cat made)" | tee result; printf "\033[1mbold\377"; exit 7']
FILES = {
    ".gitignore": "made\n",
    "job.env": "export A='from the file'\n",
    "orca-fleet.toml": 'host = "local"\nsetup = "echo set up >made"\nsetup_timeout = 60\n[env]\nB = "b"\n',
    "plan.toml": """max_parallel = 2
[defaults]
env = { WORD = "pelican" }
[[task]]
id = "first"
command = "echo $WORD | tee first"
check = "test -s first"
[[task]]
id = "fails"
command = ["false"]
attempts = 2
[[task]]
id = "gated"
needs = ["first"]
gate = "Go on?"
command = "cat first"
""",
}
AGENTS = '[acp]\ncommand = ["python3", "acp.py"]\nprotocol = "acp"\nstructured = ["--acp"]\n'
AGENTS += 'account_variables = ["ACP_HOME"]\n'
# The files in which git names a folder of the relay's.
_GIT_LINKS = (
    "worktrees/*/.git",
    "repos/*/worktrees/*/gitdir",
    "git/*/config",
    "git/*/objects/info/alternates",
)


def answers(lab):
    return {
        each: list(map(json.loads, lab.cli("--json", *each.split()).out.splitlines())) for each in QUESTIONS
    }


def _use(lab):
    lab.repository(FILES | {"acp.py": Path(__file__).parents[1].joinpath("lab/fake_acp.py").read_text()})
    lab.host("big")
    lab.cli("hosts", "set", "big", "--label", "size=big", "--slots", "7")
    (lab.home / "agents.toml").write_text(AGENTS)
    lab.cli("notify", "add", "--host", "local", "--on", "exited", "--command", "true")
    lab.cli(*START)
    lab.run("away", "exec cat", "--host", "big", "--cwd", "~")
    lab.cli(
        "run", "--agent", "acp", "--prefer", "structured", "--name", "chat", "--prompt", "Hello", "--wait"
    )
    lab.cli("stop", "chat")
    lab.git("init", "--quiet", "--bare", lab.laptop / "remote")
    lab.cli("push", "work", "--remote", lab.laptop / "remote")
    shutil.copy(lab.cwd / "plan.toml", lab.laptop / "begun.toml")
    lab.cli("dispatch", lab.laptop / "begun.toml")
    wanted = ["completed", "failed", "gated"]
    eventually(lambda: [each["state"] for each in lab.json("tasks", "list")["tasks"]] == wanted)
    eventually(lambda: not (lab.relay_paths().worktrees / "begun.first").exists())
    lab.hosts[0].link.cut()
    lab.becomes("away", "unverifiable")


def freeze(name):
    with tempfile.TemporaryDirectory(prefix="sample-") as folder:
        lab = Lab(Path(folder))
        try:
            _use(lab)
            said = {"laptop": str(lab.laptop), "relay": str(lab.relay_paths().state), "answers": answers(lab)}
            lab.cli("controller", "stop")
            lifecycle.stop(lab.relay_paths().lock)
            lab.relay_paths().state.rename(lab.laptop / "relay")
        finally:
            lab.close()
        (lab.laptop / "said.json").write_text(json.dumps(said))
        FOLDER.mkdir(exist_ok=True)
        with tarfile.open(FOLDER / f"{name}.tar.xz", "x:xz") as archive:
            for part in ("said.json", "work", "relay", "fleet/controller", "fleet/agents.toml"):
                archive.add(lab.laptop / part, part, filter=_kept)


def _kept(entry):
    """Not what is made again at each start, nor logs."""
    name = Path(entry.name).name
    made_again = name in ("bundles", "bin", "reserve", "hook", "hook.py") or name.endswith(
        (".log", ".stderr", ".sample")
    )
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return None if made_again else entry


def thaw(sample, lab):
    """Lays it out as this lab's own. Returns what was said, with the folders that it has now."""
    (lab.home / "controller/bundles").unlink(missing_ok=True)
    with tarfile.open(sample) as archive:
        archive.extraction_filter = lambda member, _: member  # `filter=` came only with Python 3.11.4
        archive.extractall(lab.laptop)
    said, state = json.loads((lab.laptop / "said.json").read_text()), lab.relay_paths().state
    state.parent.mkdir(0o700)
    (lab.laptop / "relay").rename(state)
    for link in (link for pattern in _GIT_LINKS for link in state.glob(pattern)):
        link.write_text(link.read_text().replace(said["relay"], str(state)))
    return said["answers"]
