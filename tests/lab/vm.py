"""A virtual machine with Debian, systemd and cron. Its image is built once, into the virtual environment."""

import fcntl
import hashlib
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from tests.lab import system
from tests.lab.sshd import new_key
from tests.lab.waiting import eventually

# For any one step. Without KVM, a boot takes a minute on an idle machine.
PATIENCE = 900
# That of the Debian release.
PYTHON = "3.11"
_RELEASE = "bookworm"
_PACKAGES = (
    "linux-image-cloud-amd64,systemd-sysv,udev,dbus,libpam-systemd,dbus-user-session,polkitd,"
    "openssh-server,python3,git,cron,procps"
)
# It runs under fakeroot, which keeps the files' owners for mke2fs.
_MAKE_DISK = r"""
mkdir root
tar -xf root.tar -C root --numeric-owner
cp root/boot/vmlinuz-* kernel
cp root/boot/initrd.img-* initrd
cp root/etc/ssh/ssh_host_ed25519_key.pub host_key.pub
install -D -m 600 id.pub root/root/.ssh/authorized_keys
echo vm >root/etc/hostname
echo 127.0.0.1 localhost vm >root/etc/hosts
: >root/etc/resolv.conf
printf '[Match]\nType=ether\n[Network]\nAddress=10.0.2.15/24\n' >root/etc/systemd/network/qemu.network
ln -s /lib/systemd/system/systemd-networkd.service root/etc/systemd/system/multi-user.target.wants/
rm -r root/etc/systemd/system/timers.target.wants
"$1" -q -t ext4 -d root disk 4G
rm -r root root.tar
"""
# qemu's own network, which ends in qemu. It passes what is sent to this address to the test's listener.
_LISTENER = "10.0.2.100"
# One CPU. Two emulated ones spin on each other's locks when this machine is busy.
_QEMU = ("qemu-system-x86_64", "-nodefaults", "-display", "none", "-m", "2048")
# Under a KVM that works, a kernel with no disk gives up within a second or two.
_KVM_SECONDS = 20


def image():
    """The folder of the disk, its kernel and the key that logs in."""
    recipe = hashlib.sha256(f"{_RELEASE}{_PACKAGES}{_MAKE_DISK}".encode()).hexdigest()[:12]
    cache = Path(sys.prefix, "vm")
    folder = cache / recipe
    cache.mkdir(exist_ok=True)
    with (cache / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            for old in cache.glob("*/"):
                shutil.rmtree(old)
            folder.mkdir()
            new_key(folder / "id")
            for command in (
                ["mmdebstrap", "--variant=apt", f"--include={_PACKAGES}", _RELEASE, "root.tar"],
                ["fakeroot", "sh", "-ec", _MAKE_DISK, "sh", system.find("mke2fs")],
            ):
                subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, check=True)
            (folder / "complete").touch()
    return folder


def _accelerator(kernel):
    """Inside another VM, /dev/kvm may open and yet run no kernel."""
    kvm = ["-accel", "kvm", "-cpu", "host"]
    trial = [*_QEMU, *kvm, "-no-reboot", "-kernel", kernel, "-append", "console=ttyS0 panic=-1"]
    try:
        done = subprocess.run(
            [*trial, "-serial", "stdio"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_KVM_SECONDS
        )
    except subprocess.TimeoutExpired:
        return ["-accel", "tcg"]
    return kvm if b"Unable to mount root" in done.stdout else ["-accel", "tcg"]


class VirtualMachine:
    """It reaches nothing but `listener_port` on loopback, under `listener_url`."""

    listener_url = f"http://{_LISTENER}"

    def __init__(self, folder, listener_port):
        self.folder, self._image, self._listener_port = folder, image(), listener_port
        self.ssh_config = folder / "ssh_config"
        self._accelerator = _accelerator(self._image / "kernel")
        self._process = None
        folder.mkdir()
        overlay = ["qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw", "-b", self._image / "disk"]
        subprocess.run([*overlay, folder / "disk"], check=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        (folder / "known_hosts").write_text(
            f"[127.0.0.1]:{self._port} {(self._image / 'host_key.pub').read_text()}"
        )
        self.ssh_config.touch()
        self._add_alias("root")

    def boot(self):
        # Given a socket in place of a command, qemu would pass on only one connection.
        forward = f"exec 3<>/dev/tcp/127.0.0.1/{self._listener_port}; cat <&3 & exec cat >&3"
        network = (
            f"user,model=virtio-net-pci,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{self._port}-:22,"
            f"guestfwd=tcp:{_LISTENER}:80-cmd:bash -c '{forward}'"
        )
        self._process = subprocess.Popen(
            [
                *(*_QEMU, *self._accelerator, "-nic", network),
                *("-kernel", self._image / "kernel", "-initrd", self._image / "initrd"),
                *("-append", "root=/dev/vda rw console=ttyS0 quiet mitigations=off"),
                *("-drive", "file=disk,if=virtio", "-device", "virtio-rng-pci"),
                *("-chardev", "file,id=console,path=console,append=on", "-serial", "chardev:console"),
            ],
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
        )
        self.until(self._boot_id, "the boot")

    def reboot(self):
        before = self._boot_id()
        assert before
        self._ssh("systemctl reboot")  # which may end the login before it answers
        self.until(lambda: self._boot_id() not in ("", before), "the reboot")

    def cut_power(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def add_user(self, name, home):
        """An ordinary user, whom ssh reaches under the alias `name`."""
        home = shlex.quote(home)
        self.run(
            f"useradd --create-home --home-dir {home} --shell /bin/bash {name}\n"
            f"cp -r /root/.ssh {home}; chown -R {name}: {home}"
        )
        self._add_alias(name)

    def run(self, script, stdin=""):
        """Runs it as root, so that no other user is logged in by it. Returns its output."""
        done = self._ssh(f"set -e\n{script}", stdin)
        assert done.returncode == 0, f"{script} exited {done.returncode}:\n{done.stdout}{done.stderr}"
        return done.stdout.decode()

    def write(self, path, text):
        self.run(f"install -D -m 644 /dev/stdin {shlex.quote(path)}", text)

    def until(self, condition, what):
        def look():
            assert self._process.poll() is None, f"qemu has ended:\n{(self.folder / 'console').read_text()}"
            return condition()

        return eventually(look, what, PATIENCE)

    def _boot_id(self):
        """Empty while it does not answer."""
        return self._ssh("cat /proc/sys/kernel/random/boot_id").stdout.decode()

    def _ssh(self, script, stdin=""):
        # A login costs the VM seconds, so they share one. `ssh` ends it soon after the last has gone.
        shared = (
            "ControlMaster=auto",
            "ControlPath=root.sock",
            "ControlPersist=10",
            "ServerAliveInterval=15",
        )
        options = [f"-o{each}" for each in (*shared, "ConnectTimeout=20", "BatchMode=yes")]
        return subprocess.run(
            ["ssh", "-F", self.ssh_config, *options, "root", script],
            input=stdin.encode(),
            capture_output=True,
            cwd=self.folder,
            env={"PATH": "/usr/bin:/bin"},
            timeout=PATIENCE,
        )

    def _add_alias(self, user):
        lines = [
            *("HostName 127.0.0.1", f"Port {self._port}", f"User {user}"),
            *(f"IdentityFile {self._image / 'id'}", "IdentitiesOnly yes"),
            *(f"UserKnownHostsFile {self.folder / 'known_hosts'}", "GlobalKnownHostsFile /dev/null"),
        ]
        with self.ssh_config.open("a") as file:
            file.write(f"Host {user}\n" + "".join(f"  {line}\n" for line in lines))
