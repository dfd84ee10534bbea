"""Makes the program's own ways of starting a daemon go to the servers, and spares it repeated work."""

import functools
import os
import shutil
import sys
from pathlib import Path

from tests.lab.warm import front

# In `PYTHON -I -S -X utf8 -c CODE ARGUMENT...`, which is how every daemon is started.
CODE = 6


def forking_spawn(servers, cold_spawn):
    """Returns a stand-in for `lifecycle.spawn`."""

    def spawn(command, paths, env, pass_fds=()):
        module = command[CODE + 1] if command[0] == sys.executable and len(command) > CODE + 1 else None
        kind = {"orca_controller": "controllers", "orca_relay": "relays"}.get(module)
        if not (kind and front.can_fork_daemon(env)):
            cold_spawn(command, paths, env, pass_fds)
            return
        with open(os.devnull) as nothing, paths.crash_log.open("ab") as log:
            descriptors = [nothing.fileno(), log.fileno(), log.fileno(), *pass_fds]
            front.request(servers, kind, command, env, "/", descriptors, detach=True).close()

    return spawn


def forking_command(servers, python_command):
    """Returns a stand-in for `lifecycle.python_command`."""

    @functools.wraps(python_command)
    def command(module, *arguments):
        plain = python_command(module, *arguments)
        if module == "orca_relay" and arguments[0] in front.RELAY_VERBS:
            return [*front.prefix(servers), *plain]
        return plain

    return command


def packing_once(servers, pack):
    """Returns a stand-in for `archives.pack`. The same build always gives the same archive of our code."""

    def pack_once(files, archive, **options):
        if archive.name not in ("code.tar.gz", "controller.tar.gz"):
            return pack(files, archive, **options)
        kept = f"{servers}/{archive.name}"
        if not os.path.exists(kept):
            pack(files, Path(kept), **options)
        draft = shutil.copy(kept, archive.with_name(f".code-{os.getpid()}"))
        return draft.replace(archive)

    return pack_once
