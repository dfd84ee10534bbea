"""What the tests need of the machine. It runs before there is a virtual environment.

    python3 tests/lab/system.py [--extended]

installs the packages that are missing where it may, and otherwise names all that is missing and exits 1.
"""

import glob
import importlib.util
import os
import re
import shutil
import subprocess
import sys

# Each program, and the Debian package that has it.
FOR_TESTS = {
    "git": "git",
    "git-lfs": "git-lfs",
    "git-crypt": "git-crypt",
    "ssh": "openssh-client",
    "sshd": "openssh-server",
    "make": "make",
    "tcsh": "tcsh",
    "fish": "fish",
    "direnv": "direnv",
    "bwrap": "bubblewrap",
    "curl": "curl",
    "unshare": "util-linux",
    "mount": "mount",
    "ps": "procps",
    "openssl": "openssl",
    "initdb": "postgresql",
    "chromium": "chromium",
    "chromedriver": "chromium-driver",
    "node": "nodejs",
    "npm": "npm",
}
FOR_BENCHMARKS = {"tmux": "tmux", "parallel": "parallel", "mosh": "mosh"}
_ON_A_DISPLAY = {"xclip": "xclip", "Xvfb": "xvfb", "WebKitWebDriver": "webkit2gtk-driver"}
_FOR_VM = {
    "qemu-system-x86_64": "qemu-system-x86",
    "qemu-img": "qemu-utils",
    "mmdebstrap": "mmdebstrap",
    "fakeroot": "fakeroot",
    "mke2fs": "e2fsprogs",
}
# Installed along with the others. Without root, one test is skipped for the lack of it.
_OPTIONAL = ["uidmap"]
# For the extended tier's Slurm and Kubernetes, which only root can run.
_FOR_CLUSTERS = {
    **{name: name for name in ("slurmctld", "slurmd", "munge", "containerd", "runc", "busybox")},
    "srun": "slurm-client",
    "ip": "iproute2",
    "/usr/lib/cni/ptp": "containernetworking-plugins",
}
# The agent CLIs need it.
_LEAST_NODE = 20


def find(program):
    """Debian keeps some servers off a user's PATH."""
    postgresql = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
    folders = [os.environ.get("PATH", os.defpath), "/usr/sbin", "/usr/local/sbin", *postgresql]
    return shutil.which(program, path=os.pathsep.join(folders))


def missing_packages(programs):
    missing = {package for program, package in programs.items() if not find(program)}
    if not (find("uv") or any(map(importlib.util.find_spec, ("pip", "ensurepip")))):
        missing.add("python3-venv")
    return sorted(missing)


def _output(*command):
    """None if it fails."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except OSError:
        return None
    return None if done.returncode else done.stdout


def _node_version():
    """Of the one that is installed, or else of the one that apt would install."""
    if find("node"):
        found = re.search(r"v(\d+)", _output("node", "--version") or "")
    else:
        found = re.search(r"^Version: (\d+)", _output("apt-cache", "show", "nodejs") or "", re.MULTILINE)
    return int(found[1]) if found else None


def _other_problems():
    """What no package of the distribution mends."""
    problems = []
    version = _node_version()
    if version and version < _LEAST_NODE:
        problems.append(f"Node {_LEAST_NODE} or later, not {version}: see https://nodejs.org/en/download")
    as_user = [] if os.geteuid() == 0 else ["--map-current-user"]
    if find("unshare") and _output("unshare", "--mount", "--net", *as_user, "true") is None:
        problems.append(
            "user namespaces. Ubuntu: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0. "
            "In a container: run it with --privileged"
        )
    return problems


def _install(packages):
    """Does nothing without apt, or without root or a sudo that asks for no password."""
    sudo = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
    if not find("apt-get") or _output(*sudo, "true") is None:
        return
    print(f"Installing {' '.join(packages)}", file=sys.stderr, flush=True)
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    subprocess.run([*apt, "update"], stdin=subprocess.DEVNULL)
    subprocess.run([*apt, "install", "--yes", "--no-install-recommends", *packages], stdin=subprocess.DEVNULL)


def _report(packages, problems):
    if packages:
        problems = [f"packages. Debian, Ubuntu: sudo apt-get install {' '.join(packages)}", *problems]
    return "".join(f"Missing: {problem}\n" for problem in problems)


def main():
    programs = dict(FOR_TESTS)
    if "--extended" in sys.argv:
        programs |= FOR_BENCHMARKS | _ON_A_DISPLAY | _FOR_VM | (_FOR_CLUSTERS if os.geteuid() == 0 else {})
    packages, problems = missing_packages(programs), _other_problems()
    if packages and not problems:
        _install([*packages, *_OPTIONAL])
        packages, problems = missing_packages(programs), _other_problems()
    if packages or problems:
        sys.exit(_report(packages, problems) + "`tests/run --fast` needs none of this.")


if __name__ == "__main__":
    main()
