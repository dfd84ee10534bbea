"""Runs one command in a sandbox with no holder, as for `setup`, and exits as a shell would report it.

Its argument is a descriptor, from which it reads the confinement, the command, its folder and its variables.
"""

import contextlib
import marshal
import os
import sys

from orca_relay.holder.sandbox.start import Confinement, Init

# As from a shell that cannot run a command.
_NOT_RUN = 127


def main() -> None:
    with open(int(sys.argv[1]), "rb") as file:
        confinement, argv, cwd, env = marshal.load(file)
    init = Init(Confinement(*confinement))
    if not os.fork():
        try:
            init.become_bubblewrap(env, tty=False)
        finally:
            os._exit(_NOT_RUN)
    try:
        init.start(argv[0], argv, cwd, env, tty=False)
    except EOFError:  # bubblewrap has said why
        sys.exit(_NOT_RUN)
    except OSError as error:
        print(f"{argv[0]} cannot be run in the sandbox: {error}", file=sys.stderr)
        sys.exit(_NOT_RUN)
    ending = init.ending()
    init.confirm()
    with contextlib.suppress(ChildProcessError):
        while ending.is_last:
            os.wait()
    sys.exit(ending.status if ending.exited else 128 + ending.status)
