"""A real Kubernetes with one node, on containerd and runc. Its image is made of this machine's programs."""

import contextlib
import hashlib
import json
import os
import re
import secrets
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.lab import namespaces, pythons, system

_VERSION = "1.34"
IMAGE = "localhost/worker:1"
_PAUSE_IMAGE = "localhost/pause:1"
# In place of Kubernetes' own pause, which is in a registry. It too reaps orphans and ends on SIGTERM.
_PAUSE = ["sh", "-c", "trap exit TERM; sleep infinity & wait"]
# What the libraries of a portable Python and of our wheels expect of a system with glibc.
_LIBRARIES = r"lib(dl|m|pthread|rt|util|gcc_s|stdc\+\+)\.so\.\d"
_CNI_PLUGINS = "/usr/lib/cni"
# A pod is ready in about 20 s. This is for a busy machine.
_START_SECONDS = 240
# The machine's own network has nothing else, so any port is free. The API server refuses a loopback address.
_SERVER = "https://127.0.0.1:6443"
_ADDRESS = "192.0.2.1"
_SET_UP = f"""
ip address add {_ADDRESS}/32 dev lo
for folder in /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
for folder in $(findmnt --raw --noheadings --types cgroup,cgroup2 --output TARGET); do
    mount -o remount,bind,ro $folder
done
mount --make-rshared /
"""
_CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
containerd.snapshotter = "native"
cni.bin_dir = "{plugins}"
cni.conf_dir = "{folder}/cni"
"""
_NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "198.51.100.0/24"}}],
}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "localStorageCapacityIsolation": False,
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "evictionHard": {"memory.available": "1Mi"},
    "resolvConf": "",
}


def _output(*argv):
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


def _make_root(root):
    """BusyBox, git and glibc. It has no Python."""
    programs = {name: system.find(name) for name in ("busybox", "git")}
    libraries = re.findall(r"^\s.*?(/\S+) \(", _output("ldd", *programs.values()), re.MULTILINE)
    libc = next(Path(each) for each in libraries if "/libc.so" in each)
    libraries += [each for each in libc.parent.iterdir() if re.fullmatch(_LIBRARIES, each.name)]
    for folder in ("bin", "etc", "root", "tmp"):
        (root / folder).mkdir(parents=True)
    for library in map(Path, libraries):
        copy = root / library.relative_to("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, copy)
    for name, program in programs.items():
        shutil.copy(program, root / "bin" / name)
    for name in set(_output(programs["busybox"], "--list").split()) - {"busybox", "crontab"}:
        (root / "bin" / name).symlink_to("busybox")
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "tmp").chmod(0o1777)
    namespaces.stand_in_for_boot(root / "bin", "/data/boot.log")


def _build_images(folder):
    """Returns an archive of both, laid out as `docker save` does."""
    root, layout = folder / "root", folder / "layout"
    _make_root(root)
    layout.mkdir()
    with tarfile.open(layout / "layer.tar", "w") as layer:
        layer.add(root, ".")
    digest = hashlib.sha256((layout / "layer.tar").read_bytes()).hexdigest()
    manifest = []
    for number, (tag, command) in enumerate({IMAGE: ["sleep", "infinity"], _PAUSE_IMAGE: _PAUSE}.items()):
        config = {
            "os": "linux",
            "architecture": _output("dpkg", "--print-architecture").strip(),
            "config": {"Cmd": command, "Env": ["PATH=/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
        }
        (layout / f"{number}.json").write_text(json.dumps(config))
        manifest.append({"Config": f"{number}.json", "RepoTags": [tag], "Layers": ["layer.tar"]})
    (layout / "manifest.json").write_text(json.dumps(manifest))
    with tarfile.open(folder / "images.tar", "w") as archive:
        for each in layout.iterdir():
            archive.add(each, each.name)
    return folder / "images.tar"


class Kubernetes:
    def __init__(self, lab, context, namespace):
        """Puts kubectl on the laptop's PATH, so it has to come before the controller starts."""
        namespaces.require("containerd", "ctr", "runc", "busybox", f"{_CNI_PLUGINS}/ptp")
        if not shutil.which("micromamba"):
            pytest.skip("Kubernetes comes from conda-forge, which needs micromamba")
        packages = (f"kubernetes-server={_VERSION}", f"kubernetes-client={_VERSION}", "etcd")
        self._programs = pythons.from_conda_forge(f"kubernetes-{_VERSION}", *packages)
        self._lab = lab
        self._flags = ["--context", context, "--namespace", namespace]
        self.folder = lab.folder / "kubernetes"
        self.volume = self.folder / "volume"
        self.boot_log = self.volume / "boot.log"
        self._kubeconfig = self.folder / "kubeconfig"
        self.volume.mkdir(parents=True)
        with contextlib.ExitStack() as stack:
            self._machine = namespaces.Machine(self.folder, "node", _SET_UP, user_namespace=True)
            stack.callback(self._machine.close)
            self._configure_client(context)
            self._start_control_plane()
            self._start_node()
            self.kubectl("create", "namespace", namespace)
            stack.callback(lab.cli, "controller", "stop")  # or it would go on starting kubectl
            self.close = stack.pop_all().close

    def _write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def _configure_client(self, context):
        token = secrets.token_hex()
        self._write("tokens.csv", f"{token},admin,1,system:masters\n")
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": {"server": _SERVER, "insecure-skip-tls-verify": True}}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": context, "context": {"cluster": "lab", "user": "admin"}}],
            "current-context": context,
        }
        self._write(self._kubeconfig.name, config)
        client = self.folder / "bin/kubectl"
        self._machine.write_client(client, self._programs / "kubectl", KUBECONFIG=self._kubeconfig)
        self._lab.env["PATH"] = f"{client.parent}:{self._lab.env['PATH']}"

    def _start(self, name, *flags):
        self._machine.start(name, self._programs / name, *flags)

    def _start_control_plane(self):
        """There is no scheduler: a pod names its node."""
        key = self.folder / "accounts.key"
        _output("openssl", "genrsa", "-out", key, "2048")
        self._start("etcd", "--data-dir=/var/lib/etcd")
        self._start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--cert-dir=/var/lib/apiserver",
            f"--advertise-address={_ADDRESS}",
            "--service-cluster-ip-range=203.0.113.0/24",
            f"--token-auth-file={self.folder}/tokens.csv",
            f"--service-account-issuer={_SERVER}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--disable-admission-plugins=ServiceAccount",
            "--kubelet-preferred-address-types=InternalIP",
        )
        self._wait_for(lambda: self.kubectl("get", "--raw=/readyz", check=False) == "ok", "the API server")
        self._start(
            "kube-controller-manager",
            f"--kubeconfig={self._kubeconfig}",
            "--controllers=statefulset",
            "--leader-elect=false",
            "--secure-port=0",
        )

    def _start_node(self):
        self._write("cni/pods.conflist", _NETWORK)
        config = _CONTAINERD.format(pause=_PAUSE_IMAGE, plugins=_CNI_PLUGINS, folder=self.folder)
        self._machine.start("containerd", "containerd", "--config", self._write("containerd.toml", config))
        images, log = _build_images(self.folder), self.folder / "containerd.log"
        self._wait_for(lambda: "successfully booted" in log.read_text(), "containerd's start")
        self._machine.run("ctr", "--namespace=k8s.io", "images", "import", "--snapshotter=native", images)
        self._start(
            "kubelet",
            f"--config={self._write('kubelet.json', _KUBELET)}",
            f"--kubeconfig={self._kubeconfig}",
            f"--node-ip={_ADDRESS}",
        )

    def _wait_for(self, condition, what):
        return self._machine.wait_for(condition, what, _START_SECONDS)

    def kubectl(self, *arguments, stdin="", check=True):
        argv = ["kubectl", *self._flags, *arguments]
        done = subprocess.run(argv, input=stdin, env=self._lab.env, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def stateful_set(self, name):
        """Of one pod, which shares its pid namespace and has `volume` on /data."""
        container = {
            "name": name,
            "image": IMAGE,
            "imagePullPolicy": "Never",
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        }
        pod = {
            "nodeName": "node",
            "shareProcessNamespace": True,
            "containers": [container],
            "volumes": [{"name": "data", "hostPath": {"path": str(self.volume)}}],
        }
        labels = {"app": name}
        spec = {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        }
        manifest = {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name}, "spec": spec}
        self.kubectl("create", "--filename=-", stdin=json.dumps(manifest))

    def container(self, pod):
        """The id of the pod's container, or None unless it runs."""
        found = json.loads(self.kubectl("get", "pod", pod, "--ignore-not-found", "--output=json") or "{}")
        statuses = found.get("status", {}).get("containerStatuses", [])
        return next((each["containerID"] for each in statuses if "running" in each["state"]), None)

    def pid_namespace(self, pod):
        """The file of the pod's pid namespace. While it is open, no other namespace gets its number."""
        name = self.kubectl("exec", pod, "--", "readlink", "/proc/1/ns/pid")
        for process in self._lab.processes():
            with contextlib.suppress(OSError):
                if os.readlink(path := f"/proc/{process.pid}/ns/pid") == name:
                    return Path(path)
        raise AssertionError(f"no process is in {name}")

    def scale(self, name, replicas):
        """Returns once the set's one pod runs, or has gone."""
        self.kubectl("scale", f"statefulset/{name}", f"--replicas={replicas}")
        if replicas:
            self._wait_for(lambda: self.container(f"{name}-0"), "the pod's start")
        else:
            self._wait_for(lambda: not self.kubectl("get", "pods", "--output=name"), "the pod's end")
