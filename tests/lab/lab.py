"""A user's machine with its hosts. Closing it fails if anything that it started will not end."""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from orca_machine.daemon import lifecycle
from orca_machine.daemon.paths import controller_paths, runtime_folder
from orca_relay.paths import RelayPaths
from tests.lab import layers, warm
from tests.lab.files import under
from tests.lab.sshd import SYSTEM_PATH, USER, SshHost, new_key
from tests.lab.terminal import Terminal
from tests.lab.waiting import DEADLINE, eventually, is_running
from tests.lab.warm import front, patches

# The installed wheel's, when that is what is being tried.
PROGRAM = os.environ.get("ORCA_FLEET_UNDER_TEST") or str(Path(sys.executable).with_name("orca-fleet"))
_PR_SET_CHILD_SUBREAPER = 36
_cold_spawn = lifecycle.spawn


class Lab:
    def __init__(self, folder, bundles=None, unpacked=None):
        """With `bundles`, a folder that labs use in turn, it takes shortcuts. Nothing that is timed may.

        `unpacked` is a folder for the relay's layers, which labs may use at the same time.
        """
        # Daemons are orphaned on purpose. This keeps them our descendants, so that we end only our own.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        # Commands and daemons are forked warm, and a new host has the relay's layers already.
        self.shortcuts = bool(bundles) and "ORCA_FLEET_UNDER_TEST" not in os.environ
        self._for_tests = bool(bundles)
        self.unpacked = unpacked or (bundles and bundles / "unpacked")
        if self.shortcuts:
            warm.servers()
        self._not_ours = {process.pid for process in psutil.Process().children(recursive=True)}
        self.folder = folder
        self.laptop = folder / "laptop"
        self.home = self.laptop / "fleet"
        self.cwd = self.laptop / "work"
        self.key = self.laptop / "id"
        self.ssh_config = self.laptop / "ssh_config"
        self.known_hosts = self.laptop / "known_hosts"
        self.cwd.mkdir(parents=True)
        self.public_key = new_key(self.key)
        self.ssh_config.write_text("")
        self.env = {
            "HOME": str(self.laptop),
            "PATH": SYSTEM_PATH,
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "ORCA_FLEET_HOME": str(self.home),
            "GIT_CONFIG_NOSYSTEM": "1",
            "UV_OFFLINE": "1",
        }
        if self.shortcuts:  # most tests would only pay for its start
            self.env["ORCA_FLEET_STANDBY"] = "off"
        (self.laptop / ".gitconfig").write_text("[user]\nname = Lab User\nemail = lab@example.invalid\n")
        if bundles:  # packing the libraries takes seconds, and gives the same bytes every time
            (self.home / "controller").mkdir(parents=True)
            (self.home / "controller" / "bundles").symlink_to(bundles)
        self.homes = [self.home]
        self.hosts = []
        self._terminals = []
        self._processes = []

    def sshd(self, name="big", *, config=(), known=True, proxied=True, forked=True, **settings):
        """A host that ssh reaches under the alias `name`, through its proxy.

        Without `forked`, each program of its relay is a new process, for a test that kills one half way.
        """
        host = SshHost(self.folder / name, name, self.public_key, **settings)
        self.hosts.append(host)
        if self.shortcuts and forked and host.is_usual:
            warm.intercept(host.bin / "python{}.{}".format(*sys.version_info))
        port = host.link.port if proxied else host.port
        lines = [
            *config,
            *("HostName 127.0.0.1", f"Port {port}", f"User {USER}"),
            *(f"IdentityFile {self.key}", "IdentitiesOnly yes"),
            *(f"UserKnownHostsFile {self.known_hosts}", "GlobalKnownHostsFile /dev/null"),
        ]
        with self.ssh_config.open("a") as file:
            file.write(f"Host {name}\n" + "".join(f"  {line}\n" for line in lines))
        if known:
            with self.known_hosts.open("a") as file:
                file.write(f"[127.0.0.1]:{port} {host.public_key}")
        return host

    def add(self, name, *arguments, **options):
        host = next((each for each in self.hosts if each.name == name and each.is_usual), None)
        usual = host and not host.root.exists() and not {"--dir", "--python"} & set(arguments)
        if usual and (self.shortcuts or not self._for_tests):
            self.shortcut(host, with_code="PYTHONPATH" not in self.env | (options.get("env") or {}))
        return self.cli("hosts", "add", name, "--ssh-config", self.ssh_config, *arguments, **options)

    def shortcut(self, host, with_code=True):
        """Gives a host the relay's layers, so that adding it uploads nothing but another build's code."""
        if self.unpacked:
            layers.give(self.unpacked, host.root, self.home / "controller/bundles", with_code)

    def host(self, name="big", **settings):
        host = self.sshd(name, **settings)
        self.add(name)
        return host

    def online(self):
        """Lets the controller's uv reach the package index, and its cache, as this user's does."""
        passed = ("UV_", "SSL_CERT_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
        del self.env["UV_OFFLINE"]
        self.env["UV_CACHE_DIR"] = str(Path(sys.prefix, "uv-cache"))
        self.env |= {name: value for name, value in os.environ.items() if name.upper().startswith(passed)}

    def ssh_agent(self, name, *keys):
        """The environment that names an agent of the lab's own, which holds these keys."""
        env = {"SSH_AUTH_SOCK": str(self.folder / name)}
        self.background(argv=["ssh-agent", "-D", "-a", env["SSH_AUTH_SOCK"]])
        eventually(lambda: lifecycle.answers(self.folder / name), "the agent's start")
        for key in keys:
            subprocess.run(["ssh-add", "-q", key], env=self.env | env, check=True)
        return env

    def second_controller(self):
        """The environment of another machine of the user's."""
        self.homes.append(self.laptop / "other-fleet")
        return {"ORCA_FLEET_HOME": str(self.homes[-1])}

    def cli(self, *arguments, status=0, env=None, cwd=None, stdin=b""):
        """Runs a command. `out` and `err` of the result are its output as text."""
        argv = [PROGRAM, *arguments]
        settings = {"env": self.env | (env or {}), "cwd": cwd or self.cwd, "timeout": 2 * DEADLINE}
        if self._is_warm(env):
            done = warm.run(argv, stdin, **settings)
        else:
            done = subprocess.run(argv, input=stdin, capture_output=True, **settings)
        done.out, done.err = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
        assert status in (None, done.returncode), (
            f"{arguments} exited {done.returncode}:\n{done.out}{done.err}"
        )
        assert "Traceback" not in done.err
        return done

    def spawn(self, command, paths, env, pass_fds=()):
        """For the controllers that the Python client starts from this process."""
        spawn = patches.forking_spawn(warm.servers(), _cold_spawn) if self.shortcuts else _cold_spawn
        spawn(command, paths, env, pass_fds)

    def json(self, *arguments, **options):
        return json.loads(self.cli("--json", *arguments, **options).out)

    def error(self, *arguments, status, **options):
        return self.json(*arguments, status=status, **options)["error"]

    def background(self, *arguments, argv=None, env=None):
        process = subprocess.Popen(
            argv or [PROGRAM, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=self.env | (env or {}),
            cwd=self.cwd,
        )
        self._processes.append(process)
        return process

    def terminal(self, *arguments, env=None, **size):
        self._terminals.append(
            Terminal([PROGRAM, *map(str, arguments)], self.env | (env or {}), self.cwd, **size)
        )
        return self._terminals[-1]

    def run(self, name, script, *flags, **options):
        """Starts a shell script as a job, on the one host that was added or else on `local`."""
        host = ["--host", self.hosts[0].name] if len(self.hosts) == 1 and "--host" not in flags else []
        return self.json("run", "--name", name, *host, *flags, "--", "sh", "-c", script, **options)["jobs"][0]

    def job(self, name):
        return self.json("show", name)

    def becomes(self, name, verdict):
        return eventually(
            lambda: (job := self.job(name))["verdict"] == verdict and job,
            lambda: f"{verdict}: {self.job(name)}",
        )

    def contact(self, name, wanted):
        def look():
            return self.json("hosts", "show", name)

        return eventually(lambda: (host := look())["contact"] == wanted and host, look)

    def prints(self, name, text):
        eventually(
            lambda: text in self.cli("logs", name).out, lambda: f"{text!r} in {self.cli('logs', name).out!r}"
        )

    def git(self, *arguments, cwd=None):
        done = subprocess.run(
            ["git", *arguments], env=self.env, cwd=cwd or self.cwd, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def repository(self, files=None, *flags):
        """Makes the working folder a repository with one commit."""
        self.git("init", "--quiet", "--initial-branch=main", *flags)
        return self.commit(files or {"README": "hello\n"})

    def commit(self, files):
        for name, content in files.items():
            (self.cwd / name).parent.mkdir(parents=True, exist_ok=True)
            (self.cwd / name).write_bytes(content.encode() if isinstance(content, str) else content)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", "A change")
        return self.git("rev-parse", "HEAD")

    def relay_paths(self, host=None):
        return RelayPaths(host.root if host else self.home / "local")

    def relay_pid(self, host=None):
        return lifecycle.lock_owner(self.relay_paths(host).serving_lock)

    def controller_pid(self):
        return lifecycle.lock_owner(controller_paths(self.home).lock)

    def kill(self, pid, number=signal.SIGKILL):
        assert pid in [process.pid for process in self.processes()], f"{pid} is not a process of this lab"
        os.kill(pid, number)
        if number == signal.SIGKILL:
            eventually(lambda: not is_running(pid), f"the end of {pid}")

    def processes(self):
        found = psutil.Process().children(recursive=True)
        return [process for process in found if process.pid not in self._not_ours and is_running(process.pid)]

    def running(self, *words):
        """Its processes with one of these among their arguments."""
        found = []
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                if set(map(str, words)) & set(process.cmdline()):
                    found.append(process)
        return found

    def close(self):
        for terminal in self._terminals:
            terminal.close()
        for process in self._processes:
            with process:  # closes its pipes, and waits
                process.kill()
        daemons = [controller_paths(home) for home in self.homes]
        for paths in daemons:
            lifecycle.stop(paths.lock)
        roots = [home / "local" for home in self.homes] + [host.root for host in self.hosts]
        relays = [RelayPaths(root) for root in {*roots, *(state.parent for state in self._states())}]
        for host in self.hosts:
            host.link.close()
            host.stop()
        # Some hosts pass for another machine, whose relay has another folder.
        runtimes = {*(paths.runtime for paths in relays), *map(runtime_folder, self._states())}
        for runtime in runtimes:
            lifecycle.stop(runtime / "relay.lock")
            lifecycle.stop(runtime / "serving.lock")
        try:
            eventually(self._end_jobs, lambda: f"the end of {self._command_lines()}", 15)
        finally:
            for process in self.processes():
                process.kill()
            self._reap()
            for runtime in (*runtimes, *(paths.runtime for paths in daemons)):
                shutil.rmtree(runtime, ignore_errors=True)
        logs = [path for paths in daemons + relays for path in (paths.log, paths.crash_log) if path.exists()]
        for log in logs:
            assert "Traceback" not in log.read_text(), log.read_text()

    def _states(self):
        """Each relay's folder."""
        return [path for path in under(self.folder, "machine-*") if path.is_dir()]

    def _command_lines(self):
        return [" ".join(process.cmdline()).strip() for process in self.processes()]

    def _is_warm(self, env):
        return self.shortcuts and front.can_fork_command(self.env | (env or {}))

    def _end_jobs(self):
        """Jobs are meant to outlive everything. All else has to go by itself."""
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                if process.name() == "orca-holder":
                    process.resume()
                    for member in process.children(recursive=True):
                        member.kill()
                elif "ORCA_FLEET_JOB" in process.environ():
                    process.kill()
        return not self.processes()

    def _reap(self):
        for process in psutil.Process().children():
            if process.pid not in self._not_ours:
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(process.pid, 0)
