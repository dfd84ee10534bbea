"""A real Slurm with two nodes. The lab's laptop is its login node, and all share a home."""

import contextlib
import os
import subprocess
import uuid

import pytest

from tests.lab import namespaces, system
from tests.lab.waiting import eventually

_NODES = ("node1", "node2")
_CLIENTS = ("srun", "sbatch", "squeue", "scancel", "scontrol", "sinfo")
# Slurm starts in seconds. This is for a busy machine.
_START_SECONDS = 120
# With proctrack/linuxproc a daemon escapes its step, and a test of survival would pass falsely.
_CONFIG = """
ClusterName=lab
SlurmctldHost=head(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmdPidFile=/run/%n.pid
ProctrackType=proctrack/cgroup
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName=node1 NodeAddr=127.0.0.1 Port=7001 CPUs=4
NodeName=node2 NodeAddr=127.0.0.1 Port=7002 CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""
# getaddrinfo finds no IPv4 address on a machine that has only 127.0.0.1.
_SET_UP = """
ip address add 127.0.0.2/8 dev lo
mount -t tmpfs tmpfs /sys/fs/cgroup
mkdir /sys/fs/cgroup/freezer
mount -t cgroup -o freezer cgroup /sys/fs/cgroup/freezer
"""


def _in_freezer(script):
    """A command that runs the script at the top of cgroup v1's freezer, wherever that is mounted."""
    mounted = "(mount -t cgroup -o freezer cgroup /mnt) && cd /mnt && "
    return ["unshare", "--mount", "sh", "-c", mounted + script, "sh"]


class Slurm:
    def __init__(self, lab):
        """Puts Slurm's commands on the laptop's PATH, so it has to come before the controller starts."""
        namespaces.require("munged", "slurmctld", "slurmd", *_CLIENTS)
        self._lab = lab
        self.folder = lab.folder / "slurm"
        self._config = self.folder / "slurm.conf"
        self.boot_log = self.folder / "boot.log"
        self.folder.mkdir()
        with contextlib.ExitStack() as stack:
            self._machine = stack.enter_context(self._new_machine())
            self._configure()
            self._start()
            stack.callback(lab.cli, "controller", "stop")  # or its srun would wait for a Slurm that has gone
            self.close = stack.pop_all().close

    @contextlib.contextmanager
    def _new_machine(self):
        cgroup = f"orca-fleet-test-{uuid.uuid4().hex}"
        if subprocess.run(_in_freezer(f"mkdir {cgroup}")).returncode:
            pytest.skip("Slurm needs cgroup v1's freezer, which cannot be mounted here")
        try:
            prefix = _in_freezer(f'echo $$ >{cgroup}/cgroup.procs && cd "$OLDPWD" && exec "$@"')
            with contextlib.closing(namespaces.Machine(self.folder, "head", _SET_UP, prefix=prefix)) as made:
                yield made
        finally:
            remove = _in_freezer(f"find {cgroup} -depth -type d -delete")
            eventually(lambda: not subprocess.run(remove).returncode, f"the removal of the cgroup {cgroup}")

    def _configure(self):
        self._config.write_text(_CONFIG.format(folder=self.folder))
        (self.folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (self.folder / "munge.key").write_bytes(os.urandom(128))
        for name in ("state", *_NODES):
            (self.folder / name).mkdir()
        programs = self.folder / "bin"
        for name in _CLIENTS:
            self._machine.write_client(programs / name, system.find(name), SLURM_CONF=self._config)
        # Slurm gives a job the PATH that it was submitted with.
        namespaces.stand_in_for_boot(programs, self.boot_log)
        self._lab.env["PATH"] = f"{programs}:{self._lab.env['PATH']}"

    def _start(self):
        machine, socket = self._machine, self.folder / "munge.sock"
        files = [f"--{name}-file={self.folder}/munge.{name}" for name in ("key", "pid", "seed")]
        machine.start("munged", "munged", "--foreground", "--force", f"--socket={socket}", *files)
        machine.wait_for(socket.exists, "munged's start", _START_SECONDS)
        machine.start("slurmctld", "slurmctld", "-D", "-f", self._config)
        # A slurmd that comes too early waits 10 s before it tries again.
        log = self.folder / "slurmctld.log"
        machine.wait_for(lambda: "Running as primary" in log.read_text(), "slurmctld's start", _START_SECONDS)
        for node in _NODES:
            machine.start(node, *self._as_node(node), "slurmd", "-D", "-f", self._config, "-N", node)
        machine.wait_for(self._is_idle, "idle nodes", _START_SECONDS)

    def _as_node(self, node):
        """A prefix that gives a command the node's own host name and machine id."""
        identity = self.folder / node / "machine-id"
        identity.write_text(uuid.uuid4().hex)
        script = f'hostname {node}; [ ! -e /etc/machine-id ] || mount --bind "$0" /etc/machine-id; exec "$@"'
        return ["unshare", "--mount", "--uts", "sh", "-ec", script, identity]

    def _is_idle(self):
        return self.run("sinfo", "--noheader", "--format=%T", check=False) == "idle"

    def run(self, *argv, stdin="", check=True):
        lab = self._lab
        done = subprocess.run(argv, input=stdin, env=lab.env, cwd=lab.laptop, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def allocate(self, script, nodes="node1"):
        """Returns the allocation's id once it runs."""
        job = self.run("sbatch", "--parsable", f"--nodelist={nodes}", stdin=script)
        eventually(lambda: self.state(job) == "RUNNING", lambda: self.run("scontrol", "show", "job", job))
        return job

    def state(self, job):
        return self.run("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T")

    def cancel(self, job):
        self.run("scancel", job)
        eventually(lambda: self.state(job) == "CANCELLED", lambda: self.state(job))

    def steps(self, job):
        """The step of each process in the allocation, on node1, by its pid there."""
        listed = self._machine.run("scontrol", "listpids", job, "node1", env={"SLURM_CONF": self._config})
        rows = [line.split() for line in listed.splitlines()[1:]]
        return {int(pid): step for pid, _, step, *_ in rows}
