"""Projects build with no path allowed, with toolchains laid out under the home as their installers do."""

import hashlib
import io
import json
import shutil
import subprocess
import tarfile
import zipfile

import pytest

from tests.lab import homes, pythons, system

pytestmark = [pytest.mark.extended, pytest.mark.timeout(900)]


@pytest.fixture
def host(lab, internet):
    host = lab.sshd()
    internet.be_proxy_of(host)
    return host


def install(host, package, folder):
    if not shutil.which("micromamba"):
        pytest.skip("its toolchain comes from conda-forge, which needs micromamba")
    prefix = pythons.from_conda_forge(package, package).parent
    (host.home / folder).parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cp", "--archive", prefix, host.home / folder], check=True)
    shutil.rmtree(host.home / folder / "conda-meta")


def built(lab, host, login, files, script):
    with (host.home / ".bashrc").open("a") as file:
        file.write(f"{login}\n")
    lab.add("big")
    lab.repository(files)
    flags = ("--name", "job", "--sandbox", "--allow-host", "packages.test", "--no-tty", "--wait")
    return lab.cli("run", *flags, "--", "bash", "-elc", script).out.splitlines()[-1]


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return content.getvalue()


def wheel(code):
    about = {
        "METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "entry_points.txt": "[console_scripts]\ntiny = tiny:main\n",
        "RECORD": "",
    }
    return zipped({f"tiny-1.dist-info/{name}": text for name, text in about.items()} | {"tiny.py": code})


def test_python_of_pyenv_with_pip(lab, host, internet):
    install(host, "python", ".pyenv/versions/3")
    internet.files["/tiny-1-py3-none-any.whl"] = wheel("import sys; print(sys.base_prefix)")
    script = (
        "python -m venv .venv; .venv/bin/pip -q install --no-index -r needs.txt; .venv/bin/python -m tiny"
    )
    needs = {"needs.txt": "http://packages.test/tiny-1-py3-none-any.whl\n"}
    assert built(lab, host, "PATH=~/.pyenv/versions/3/bin:$PATH", needs, script).endswith(
        "/.pyenv/versions/3"
    )


@pytest.mark.parametrize(("package", "installer"), [("uv", "uv tool"), ("pipx", "python -m pipx")])
def test_a_python_tool_is_installed_beside_those_of_the_user(lab, host, internet, package, installer):
    install(host, package, "tools")
    homes.write(host.home, dict.fromkeys([".local/bin/own", ".local/share/uv/tools/own/pyvenv.cfg"], ""))
    internet.files["/tiny-1-py3-none-any.whl"] = wheel("def main(): print(42)")
    script = f"{installer} install http://packages.test/tiny-1-py3-none-any.whl; tiny"
    own_pip = 'export PIP_NO_INDEX=1 PIP_FIND_LINKS="$(echo ~/tools/lib/*/ensurepip/_bundled)"'  # for pipx
    assert built(lab, host, f"PATH=~/.local/bin:~/tools/bin:$PATH; {own_pip}", {"a": ""}, script) == "42"
    assert not (host.home / ".local/bin/tiny").is_symlink()


def test_node_of_nvm_with_npm(lab, host, internet):
    folder = host.home / ".nvm/versions/node/v20/bin"
    folder.mkdir(parents=True)
    shutil.copy(system.find("node"), folder)
    about = json.dumps({"name": "tiny", "version": "1.0.0", "bin": "index.js"})
    code = "#!/usr/bin/env node\nconsole.log(process.execPath)"
    internet.files["/tiny.tgz"] = tarred({"package/package.json": about, "package/index.js": code})
    project = {"package.json": json.dumps({"dependencies": {"tiny": "http://packages.test/tiny.tgz"}})}
    nvm_accepts_the_prefix = "[[ $npm_config_prefix = ~/.nvm/* ]]"
    script = "npm i --no-audit --no-update-notifier; node -r tiny -e ''; npm i -g ./node_modules/tiny; tiny"
    script = f"{nvm_accepts_the_prefix}; {script}"
    assert built(lab, host, f"PATH={folder}:$PATH", project, script) == f"{folder}/node"


def test_rust_of_rustup_with_cargo(lab, host, internet):
    install(host, "rust", ".rustup/toolchains/stable")
    # As rustup's own programs there do.
    shim = '#!/bin/sh\nexec ~/.rustup/toolchains/stable/bin/"${0##*/}" "$@"\n'
    homes.write(host.home, {f".cargo/bin/{name}": shim for name in ("cargo", "rustc")})
    for file in (host.home / ".cargo/bin").iterdir():
        file.chmod(0o755)
    package = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'.format
    crate = tarred(
        {"tiny-1.0.0/Cargo.toml": package("tiny"), "tiny-1.0.0/src/lib.rs": "pub const N: u8 = 42;"}
    )
    entry = {
        "name": "tiny",
        "vers": "1.0.0",
        "deps": [],
        "features": {},
        "cksum": hashlib.sha256(crate).hexdigest(),
    }
    internet.files |= {"/config.json": b'{"dl": "http://packages.test/dl"}', "/dl/tiny/1.0.0/download": crate}
    internet.files["/ti/ny/tiny"] = json.dumps(entry).encode()
    project = {
        "Cargo.toml": package("own") + '[dependencies]\ntiny = { version = "1", registry = "own" }\n',
        ".cargo/config.toml": '[registries.own]\nindex = "sparse+http://packages.test/"\n',
        "src/main.rs": 'fn main() { println!("{}", tiny::N); }',
    }
    assert (
        built(
            lab,
            host,
            "PATH=~/.cargo/bin:$PATH",
            project,
            "RUSTFLAGS='-C linker=gcc' cargo install -q --path .; own",
        )
        == "42"
    )


def test_go_with_a_module(lab, host, internet):
    install(host, "go-nocgo", "sdk/go1")
    module = "module a.test/tiny\n"
    files = {
        "a.test/tiny@v1.0.0/go.mod": module,
        "a.test/tiny@v1.0.0/tiny.go": "package tiny\nconst N = 42\n",
    }
    served = {"info": b'{"Version": "v1.0.0"}', "mod": module.encode(), "zip": zipped(files)}
    internet.files |= {f"/a.test/tiny/@v/v1.0.0.{kind}": content for kind, content in served.items()}
    project = {
        "go.mod": "module own\ngo 1.20\nrequire a.test/tiny v1.0.0\n",
        "main.go": 'package main\nimport "a.test/tiny"\nfunc main() { println(tiny.N) }\n',
    }
    login = "export PATH=~/sdk/go1/bin:~/go/bin:$PATH GOPROXY=http://packages.test GOSUMDB=off CGO_ENABLED=0"
    (host.home / "go/bin").mkdir(parents=True)
    assert built(lab, host, login, project, "go install -mod=mod .; own") == "42"
    lab.cli("rm", "job", "--worktree", "--force")
    assert not list(lab.relay_paths(host).sandboxes.iterdir()), "the module cache is read-only"
