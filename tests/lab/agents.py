"""The real agent CLIs, signed in to a scripted model and cut off from every other network."""

import fcntl
import functools
import hashlib
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.lab import homes
from tests.lab.files import CACHE
from tests.lab.homes import KEY, PORT, SIGNED_IN, URL
from tests.lab.lab import PROGRAM

NAMES = ("claude", "codex", "gemini", "opencode")
PINS = Path(__file__).parent

# Gemini reads no address from a file until a folder is trusted. The others would wait for the network.
_ENVIRONMENT = {
    "claude": {"CLAUDE_CODE_MAX_RETRIES": "1"},
    "gemini": {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": URL},
    "opencode": {
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "npm_config_offline": "true",
        # Its own catalogue has thousands of models, and going through them is most of a start.
        "OPENCODE_MODELS_PATH": str(Path(__file__).with_name("opencode_models.json")),
        # A test is over before optimised code has paid for its compilation.
        "BUN_JSC_useDFGJIT": "0",
    },
}


@functools.cache
def installed():
    """The node_modules folder of the pinned CLIs. Checkouts with the same pins share it."""
    key = hashlib.sha256((PINS / "package-lock.json").read_bytes()).hexdigest()[:12]
    folder = CACHE / f"agents-{key}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            assert shutil.which("npm"), "The agent tests need Node 20 or later, with npm."
            for name in ("package.json", "package-lock.json"):
                shutil.copy(PINS / name, folder)
            subprocess.run(
                ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=folder, check=True
            )
            (folder / "complete").touch()
    return folder / "node_modules"


def equip(host, model, *names):
    """Gives an SshHost these CLIs, or all four."""
    _equip(host.home, host.bin, host.folder.parent, model, names)


def equip_laptop(lab, model, *names):
    """The same for the `local` host. Call it before the lab's first command, which fixes that host's PATH."""
    programs = lab.laptop / "bin"
    programs.mkdir(exist_ok=True)
    lab.env["PATH"] = f"{programs}:{lab.env['PATH']}"
    (lab.laptop / ".profile").write_text(f"PATH={shlex.quote(lab.env['PATH'])}\n")
    _equip(lab.laptop, programs, lab.folder, model, names)


def equip_for_sandbox(host, model, internet, name):
    """Installs it as npm does, by a link on PATH. Start it only in a sandbox, which is then its enclosure."""
    url = f"http://127.0.0.1:{model.listen()}"
    internet.be_proxy_of(host)
    homes.write(host.home, SIGNED_IN[name])
    for file in (host.home / path for path in SIGNED_IN[name]):
        file.write_text(file.read_text().replace(URL, url))
    (host.bin / name).symlink_to(_command(name)[-1].resolve())
    variables = _ENVIRONMENT.get(name, {})
    if models := variables.get("OPENCODE_MODELS_PATH"):
        variables = variables | {"OPENCODE_MODELS_PATH": shutil.copy(models, host.bin)}
    with (host.home / ".bashrc").open("a") as file:
        file.writelines(
            f"export {key}={shlex.quote(value.replace(URL, url))}\n" for key, value in variables.items()
        )
        file.write(f"PATH=$PATH:{Path(shutil.which('node')).parent}\n")


def _equip(home, programs, lab_folder, model, names):
    enclosure = [sys.executable, "-IS", Path(__file__).with_name("enclosure.py"), model.socket, PORT]
    # Hooks and `orca-fleet` on `local` run from the checkout or an installed wheel, maybe in /tmp too.
    kept = [installed(), Path(__file__).parents[2], Path(PROGRAM).parents[1], sys.prefix, sys.base_prefix]
    # The CLIs ask it for updates. With no network the real one fails too, after most of a second.
    (programs / "npm").write_text("#!/bin/sh\nexit 1\n")
    (programs / "npm").chmod(0o755)
    for name in names or NAMES:
        homes.write(home, SIGNED_IN[name])
        exports = "".join(
            f"export {key}={shlex.quote(value)}\n" for key, value in _ENVIRONMENT.get(name, {}).items()
        )
        command = shlex.join(map(str, [*enclosure, lab_folder, *kept, "--", *_command(name)]))
        (programs / name).write_text(f'#!/bin/sh\n{exports}exec {command} "$@"\n')
        (programs / name).chmod(0o755)


def _command(name):
    """Install scripts are not run, so this picks the native programs that they would have linked."""
    modules, node = installed(), shutil.which("node")
    system = "linux-arm64" if platform.machine() == "aarch64" else "linux-x64"
    return {
        "claude": [modules / f"@anthropic-ai/claude-code-{system}/claude"],
        "codex": [node, modules / ".bin/codex"],
        "gemini": [node, modules / ".bin/gemini"],
        "opencode": [modules / f"opencode-{system}/bin/opencode"],
    }[name]
