"""The rules of a sandbox that need no host."""

import asyncio
import subprocess
import sys

import pytest

from orca_machine.files import file_transfer, no_links
from orca_machine.files.worker_reports import Reports
from orca_proto.errors import FleetError
from orca_proto.v1.agents_pb2 import AgentRows
from orca_relay.agents import registry, sandbox_home
from orca_relay.paths import RelayPaths
from orca_relay.sandbox import bubblewrap, toolchains, variables
from orca_relay.sandbox.folder import Policy, Sandbox
from orca_relay.sandbox.mounts import Mounts, Place
from tests.lab import homes, system


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home/work").mkdir(parents=True)
    return tmp_path / "home"


@pytest.fixture
def sandbox(home):
    paths = RelayPaths(home / ".orca-fleet")
    paths.state.mkdir(parents=True)
    sandbox = Sandbox(paths.sandboxes / "one")
    with sandbox.changing():
        return sandbox


def sources(sandbox, home, path=""):
    """What is shown of the home folder."""
    words = Mounts(sandbox, Place(home / "work"), {"HOME": str(home), "PATH": path}).arguments()
    found = {words[at + 1] for at, word in enumerate(words) if word in ("--bind", "--ro-bind")}
    return {each.removeprefix(f"{home}/") for each in found if each.startswith(f"{home}/")} - {
        "work",
        *(str(each.relative_to(home)) for each in (sandbox.home, sandbox.tmp)),
    }


def test_the_installs_behind_path_are_shown_and_nothing_beside_them(home, sandbox):
    files = [
        *(".local/bin/own", ".local/lib/python3.12/x", ".local/share/keyrings/login", "proj/secret"),
        *(
            "proj/.venv/pyvenv.cfg",
            "proj/.venv/bin/tool",
            "go1/pkg/tool/x",
            "go1/bin/go",
            "go/bin/lint",
            "go/src/x",
        ),
        *(".npm-global/lib/node_modules/a/cli.js", ".npm-global/etc/npmrc", ".rustup/toolchains/stable/x"),
        *("maven/bin/mvn", "maven/lib/core.jar", "maven/conf/settings.xml"),
    ]
    homes.write(home, dict.fromkeys(files, ""))
    (home / ".local/bin/tool").symlink_to("../../proj/.venv/bin/tool")
    (home / ".local/bin/a").symlink_to(home / ".npm-global/lib/node_modules/a/cli.js")
    assert sources(
        sandbox, home, f"{home}:{home}/.local/bin:{home}/go1/bin:{home}/go/bin:{home}/maven/bin:bin"
    ) == {
        *(".local/bin", ".local/lib", "proj/.venv", "go1", "go/bin", "maven/bin", "maven/lib"),
        *(".npm-global/lib/node_modules", ".rustup/toolchains/stable"),
    }


def test_rustup_has_its_own_folder_to_write_to_even_if_the_login_names_the_usual_one(home):
    homes.write(home, {".rustup/toolchains/stable/x": ""})

    def known(folder):
        return list(toolchains.known({"RUSTUP_HOME": f"{home}/{folder}"}, str(home)))

    assert known(".rustup") == [f"{home}/.rustup/toolchains/stable"]
    assert f"{home}/elsewhere" in known("elsewhere")


def test_a_copy_is_not_led_out_by_a_link_that_is_made_while_it_runs(home):
    homes.write(home, {"new/sub/file": "new", "work/to/sub/old": "", "outside/sub/own": ""})

    async def frames():
        async for frame in file_transfer.read(home / "new"):
            if frame.HasField("sent"):
                (home / "work/to").rename(home / "work/aside")
                (home / "work/to").symlink_to(home / "outside")
            yield frame

    with pytest.raises(FleetError):
        asyncio.run(file_transfer.write(bytes(home / "work/to/sub"), b"", frames(), home / "work"))
    assert not (home / "outside/sub/sub").exists()


def test_git_settings_in_the_login_are_hidden_together(home):
    settings = {"COUNT": "1", "KEY_0": "http.extraHeader", "VALUE_0": "Authorization: Bearer x"}
    login = {"HOME": str(home), "EDITOR": "vi"} | {
        f"GIT_CONFIG_{key}": value for key, value in settings.items()
    }
    assert login.keys() & variables.from_login(login, Policy()).keys() == {"HOME", "EDITOR"}


def test_a_link_that_the_job_could_have_made_shows_nothing(home, sandbox):
    homes.write(home, {".ssh/id": "", "work/bin/own": "", "data/rows": ""})
    (home / "work/bin/link").symlink_to(home / ".ssh/id")
    (home / "work/.claude").symlink_to(home / ".ssh")
    assert sources(sandbox, home, f"{home}/work/bin") == set()
    with sandbox.changing() as policy:
        policy.read = {"~/data": str(home / "data")}
    assert sources(sandbox, home) == {"data"}
    (home / "data").rename(home / "gone")
    (home / "data").symlink_to(".ssh")
    with pytest.raises(FleetError, match="has since become a link"):
        sources(sandbox, home)


def test_no_mount_point_is_made_through_a_link_in_its_home(home, sandbox):
    homes.write(home, {".cargo/bin/cargo": "", "elsewhere/x": ""})
    (sandbox.home / ".cargo").symlink_to(home / "elsewhere")
    sources(sandbox, home, f"{home}/.cargo/bin")
    assert (
        no_links.is_plain(sandbox.home, sandbox.home / ".cargo/bin")
        and (sandbox.home / ".cargo/bin").is_dir()
    )
    assert not (home / "elsewhere/bin").exists()


def test_an_agent_gets_copies_without_other_projects_and_through_no_link(home, sandbox):
    config = {"hasCompletedOnboarding": True, "projects": {"/secret-project": {}}}
    homes.write(home, {".claude.json": config, ".claude/settings.json": {}, ".claude/projects/a/b.jsonl": ""})
    (sandbox.home / ".claude.json").symlink_to(home / "planted")
    mounts = Mounts(sandbox, Place(home / "work"), env := {"HOME": str(home)})
    claude = registry.resolve("claude", AgentRows())
    sandbox_home.equip(
        sandbox, mounts, claude, "default", env | {"ANTHROPIC_BASE_URL": "https://own.test/v1"}, print
    )
    assert (sandbox.home / ".claude.json").read_text() == '{"hasCompletedOnboarding": true}'
    assert [each.name for each in (sandbox.home / ".claude").iterdir()] == ["settings.json"]
    assert not (home / "planted").exists()
    assert {"api.anthropic.com:443", "own.test:443"} < set(sandbox.policy().services)


def test_a_conversation_behind_a_link_is_not_read(home, sandbox):
    homes.write(home, {".ssh/id.jsonl": "{}\n"})
    homes.write(sandbox.home, {".claude/projects/own/real.jsonl": "{}\n"})
    (sandbox.home / ".claude/projects/own/link.jsonl").symlink_to(home / ".ssh/id.jsonl")
    (sandbox.home / ".claude/projects/linked").symlink_to(home / ".ssh")
    (sandbox.home / ".claude/projects/own/real").symlink_to(home / ".ssh")
    store = sandbox_home.transcripts(sandbox, registry.resolve("claude", AgentRows()), "default")
    (source,) = store.sources()
    assert list(store.own_files(source)) == ["real.jsonl"]


def test_a_report_behind_a_link_is_neither_read_nor_copied_nor_written(tmp_path):
    (tmp_path / "secret").write_text("ok\nsecret")
    reports = Reports(tmp_path / "reports")
    reports.open()
    reports.close()
    for name, target in {"done": "secret", "open": "planted"}.items():
        (reports.folder / name).symlink_to(tmp_path / target)
    assert (reports.folder / "done").read_text() and not reports.done()
    reports.copy_to(tmp_path / "next/reports")
    reports.reopen()
    assert not list((tmp_path / "next/reports").iterdir()) and not (tmp_path / "planted").exists()


def test_the_fix_for_ubuntu_names_its_profile(tmp_path):
    homes.write(
        tmp_path, {"kernel/apparmor_restrict_unprivileged_userns": "1\n", "user/max_user_namespaces": "9\n"}
    )
    assert "apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict" in bubblewrap.fix(tmp_path)


def test_a_mac_refuses(sandbox, monkeypatch):
    paths = sandbox.paths
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(FleetError, match="no sandbox on a Mac"):
        bubblewrap.command(paths, {})


@pytest.mark.slow
def test_a_vsock_is_refused_before_the_kernel_sees_it(sandbox):
    """The type is invalid, so no socket is made, and the kernel's answer is the same on every machine."""
    script = "import socket\ntry: socket.socket(socket.AF_VSOCK, 0x7777)\nexcept OSError as e: print(e.errno)"
    python = [system.find("python3"), "-IS", "-c", script]
    confined = [*bubblewrap.command(sandbox.paths, {}), "--ro-bind", "/", "/", *python]
    assert [subprocess.run(each, capture_output=True).stdout for each in (python, confined)] == [
        b"22\n",
        b"97\n",
    ]
