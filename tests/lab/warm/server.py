"""A server: it imports one kind of program, and forks for each request. It has no threads."""

import _imp
import contextlib
import gc
import importlib.machinery
import marshal
import os
import resource
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from orca_fleet.standby.server import inherit
from tests.lab.warm import front, patches

_PYTHON = os.path.realpath(sys.executable)
_MOST_DESCRIPTORS = 8
_MOST_OPEN = 4096
# In /proc/PID/stat, counted from after the name: where the arguments and the environment lie in memory.
_AREAS = slice(45, 49)


def _load_commands():
    import orca_fleet.client.fleet  # noqa: F401  # gRPC starts no thread before its first channel
    from orca_fleet.commands.main import warm_up

    warm_up()


def _load_controllers():
    import orca_controller.__main__
    import orca_controller.app
    import orca_controller.links.ssh  # noqa: F401
    from orca_controller.store import recovery

    with tempfile.TemporaryDirectory() as folder:  # this loads alembic, and much of SQLAlchemy
        recovery.LAYOUT.create(Path(folder, "database"))


def _load_relays():
    import pygit2  # noqa: F401

    import orca_relay.__main__
    import orca_relay.app  # noqa: F401
    from orca_relay.terminal.model import new_model

    new_model().picture(80, 24, 0)


def _our_modules():
    return {name: module for name, module in sys.modules.items() if name.startswith("orca_")}


class Server:
    def __init__(self, folder, kind, bare_path):
        """`bare_path` is `sys.path` as the interpreter set it."""
        self._folder, self._kind, self._bare_path = folder, kind, bare_path
        {"commands": _load_commands, "controllers": _load_controllers, "relays": _load_relays}[kind]()
        self._loaded = {}  # for each package: its folder, and the source of each module that is loaded
        for name, module in _our_modules().items():
            top = os.path.dirname(sys.modules[name.partition(".")[0]].__file__)
            sources = self._loaded.setdefault(top, {})
            sources[module.__file__.removeprefix(top)] = Path(module.__file__).read_bytes()
        self._selector = selectors.PollSelector()
        self._listener = socket.create_server(f"{folder}/{kind}", family=socket.AF_UNIX)
        Path(folder, f"{kind}.namespaces").write_text(front.namespaces())

    def run(self):
        gc.freeze()
        self._selector.register(0, selectors.EVENT_READ, lambda: os._exit(0))
        self._selector.register(self._listener, selectors.EVENT_READ, self._accept)
        os.write(0, b".")
        while True:
            key, _ = self._selector.select()[0]
            key.data()

    def _accept(self):
        connection = self._listener.accept()[0]
        length, descriptors, _, _ = socket.recv_fds(connection, front.NUMBER_BYTES, _MOST_DESCRIPTORS)
        size = int.from_bytes(length)
        data = connection.recv(size, socket.MSG_WAITALL) if size else b""
        if data and len(data) == size:  # or else the front was killed
            request = marshal.loads(data)
            pid = os.fork()
            if not pid:
                _exit_after(self._become, request, descriptors)
            self._watch(pid, connection, request["detach"])
        else:
            connection.close()
        for descriptor in descriptors:
            os.close(descriptor)

    def _watch(self, pid, connection, detach):
        process = os.pidfd_open(pid)

        def ended():
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            with contextlib.suppress(OSError):
                connection.sendall(status.to_bytes(front.NUMBER_BYTES, signed=True))
            with contextlib.suppress(KeyError):
                self._selector.unregister(connection)
            self._selector.unregister(process)
            connection.close()
            os.close(process)

        def abandoned():
            self._selector.unregister(connection)
            os.kill(pid, signal.SIGKILL)

        self._selector.register(process, selectors.EVENT_READ, ended)
        if not detach:
            self._selector.register(connection, selectors.EVENT_READ, abandoned)
        with contextlib.suppress(OSError):
            connection.sendall(b".")

    def _become(self, request, descriptors):
        if request["detach"]:
            os.setsid()
        inherit(request["argv"], request["env"], request["umask"], dict(enumerate(descriptors)))
        os.closerange(len(descriptors), _MOST_OPEN)
        os.chdir(request["cwd"])
        for limit, values in request["limits"].items():
            resource.setrlimit(limit, values)
        if self._kind == "commands":
            self._run_command(request["argv"])
        else:
            self._run_python(request["argv"])

    def _run_command(self, argv):
        from orca_fleet.commands.main import main

        _show_in_ps([sys.executable, *argv])
        self._patch()
        main()

    def _run_python(self, argv):
        """The first two statements of the code set the path from which it imports."""
        _show_in_ps(argv)
        sys.executable, sys.orig_argv = argv[0], argv
        sys.argv = ["-c", *argv[patches.CODE + 1 :]]
        *set_path, start = argv[patches.CODE].split("; ", 2)
        sys.path, names = list(self._bare_path), {}
        exec("; ".join(set_path), names)
        changed = self._changed_files()
        if any(name.endswith(("_pb2.py", "/lifecycle.py")) for name in changed):
            # protobuf keeps the messages that it has loaded, and the patches need today's lifecycle.
            os.execv(_PYTHON, argv)
        elif changed:  # as in the tests of faults and upgrades. Only the libraries stay loaded.
            self._reuse_bytecode()
            for name in _our_modules():
                del sys.modules[name]
            self._loaded = {}
        self._patch()
        if "supervise" in sys.argv:
            subprocess.Popen = self._forking_popen()
        exec(start, names)

    def _changed_files(self):
        """The loaded files that would be different, or absent, if they were imported from `sys.path`."""
        changed = []
        for top, sources in self._loaded.items():
            spec = importlib.machinery.PathFinder.find_spec(os.path.basename(top))
            if not (spec and spec.origin):
                changed += sources
            elif (found := os.path.dirname(spec.origin)) != top:
                changed += [name for name, source in sources.items() if _read(found + name) != source]
        return changed

    def _reuse_bytecode(self):
        """A build that has just been unpacked has none, but most of its files are the same as ours."""
        ours = {source: top + name for top, files in self._loaded.items() for name, source in files.items()}
        loader = importlib.machinery.SourceFileLoader
        compile_source = loader.source_to_code

        def source_to_code(self, source, path, *rest, **options):
            if ours.get(source, path) == path:
                return compile_source(self, source, path, *rest, **options)
            code = loader(self.name, ours[source]).get_code(self.name)
            _imp._fix_co_filename(code, path)
            return code

        loader.source_to_code = source_to_code

    def _patch(self):
        from orca_machine.daemon import lifecycle

        for module in _our_modules().values():
            if "INHERITED_DESCRIPTOR_LIMIT" in vars(module):  # it is read on import
                module.INHERITED_DESCRIPTOR_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        lifecycle.spawn = patches.forking_spawn(self._folder, lifecycle.spawn)
        if self._kind == "controllers":
            lifecycle.python_command = patches.forking_command(self._folder, lifecycle.python_command)
            if self._loaded:
                from orca_deploy import archives

                archives.pack = patches.packing_once(self._folder, archives.pack)

    def _forking_popen(self):
        """A supervisor waits for its relay and kills that one's process group, so it forks it itself."""
        plain = subprocess.Popen

        def relay(argv):
            os.setpgid(0, 0)
            os.closerange(3, _MOST_OPEN)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            subprocess.Popen = plain
            self._run_python(argv)

        class Popen(plain):
            def _execute_child(self, argv, *rest):
                if "serve" not in argv:
                    super()._execute_child(argv, *rest)
                    return
                self.pid, self._child_created = os.fork(), True
                if not self.pid:
                    _exit_after(relay, argv)

        return Popen


def _read(path):
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read()


def _show_in_ps(argv):
    """Writes the arguments and the environment over the server's, which is what /proc reads."""
    fields = _read("/proc/self/stat").rpartition(b") ")[2].split()
    argv_start, argv_end, env_start, env_end = map(int, fields[_AREAS])
    env = [f"{name}={value}" for name, value in os.environ.items()]
    with open("/proc/self/mem", "wb", buffering=0) as memory:
        for words, start, end in ((argv, argv_start, argv_end), (env, env_start, env_end)):
            text = os.fsencode("\0".join(words))[: end - start - 1]
            os.pwrite(memory.fileno(), text.ljust(end - start, b"\0"), start)


def _exit_after(program, *arguments):
    """Ends a fork as Python would, but without tearing down what it shares with the server."""
    status = 1
    try:
        program(*arguments)
        status = 0
    except SystemExit as exit:
        if isinstance(exit.code, str):
            print(exit.code, file=sys.stderr)
        else:
            status = exit.code or 0
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        os._exit(status)


def serve(bare_path):
    Server(*sys.argv[1:3], bare_path).run()
