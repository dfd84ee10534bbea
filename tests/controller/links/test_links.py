"""One suite for every kind of link."""

import asyncio
import contextlib
import random
import shutil

import pytest

from orca_controller.hosts.dialer import Dialer
from orca_deploy import relay, shell
from orca_machine.daemon.paths import controller_paths
from orca_proto.v1.hosts_pb2 import HostSettings

DATA = random.Random(0).randbytes(3_000_000)
NOISE = r"printf '\033[31mwelcome'; echo oops >&2; head -c 5000000 /dev/zero"
KINDS = {
    "local": None,
    "ssh": [],
    "ssh without forwarding": ["DisableForwarding yes", "MaxSessions 1"],
    "ssh with a noisy login": [f'ForceCommand {NOISE}; eval "$SSH_ORIGINAL_COMMAND"'],
    "openssh": [],
    "openssh without forwarding": ["DisableForwarding yes", "MaxSessions 1"],
    "exec": None,
    "exec that joins its arguments": None,
    "ssh through dash": [f'ForceCommand exec {shutil.which("sh")} -c "$SSH_ORIGINAL_COMMAND"'],
}


@pytest.fixture(params=KINDS)
def over_link(request, lab, monkeypatch):
    monkeypatch.setenv("HOME", str(lab.laptop))
    options = KINDS[request.param]
    name = request.param if options is None else lab.sshd(options=options).name
    targets = {"exec": "exec:env", "exec that joins its arguments": "exec:sh -c 'eval \"$*\"' -"}
    settings = HostSettings(target=targets.get(name, name), ssh_config=str(lab.ssh_config))
    settings.transport = "openssh" if "openssh" in request.param else ""

    paths = controller_paths(lab.home)
    paths.make()
    runtime = paths.runtime

    def run(scenario):
        async def with_link():
            dialer = Dialer(lab.home, runtime, "test")
            dialer.ssh_agent = ""
            with contextlib.closing(await dialer.dial(name, settings)) as link:
                return await scenario(link)

        return asyncio.run(with_link())

    run.bridged = "forwarding" in request.param or request.param.startswith(("openssh", "exec"))
    return run


def test_scripts_arrive_unparsed_and_keep_their_streams_and_status_apart(over_link):
    async def scenario(link):
        awkward = await shell.run(link, "printf %s 'a\\n%s $HOME \"!x\"\nb'; echo err >&2; exit 3")
        return (
            awkward,
            await shell.run(link, "cat", [DATA[:1], DATA[1:]]),
            await shell.run(link, "exit 4", [DATA]),
        )

    awkward, copied, unread = over_link(scenario)

    assert (awkward.status, awkward.output) == (3, b'a\\n%s $HOME "!x"\nb') and awkward.errors.endswith(
        b"err\n"
    )
    assert (copied.status, copied.output) == (0, DATA[-(1 << 20) :])
    assert unread.status == 4


@pytest.mark.parametrize("over_link", ["openssh without forwarding"], indirect=True)
def test_a_session_that_is_refused_while_the_last_one_ends_is_asked_for_again(over_link, monkeypatch):
    monkeypatch.setattr(shell, "SESSION_RETRIES", [0.1] * 300)

    async def scenario(link):
        async with shell.start(link, "cat") as first:
            second = asyncio.create_task(shell.run(link, "echo in"))
            await asyncio.wait([second], timeout=1)
            first.stdin.write_eof()
            return (await second).output

    assert over_link(scenario) == b"in\n"


def test_the_relays_socket_is_reached_again_and_again(over_link, lab):
    async def scenario(link):
        found = []
        for _ in range(4):
            async with relay.reach(link, relay.from_this_python(lab.home / "local")) as stream:
                found.append((stream.bridged, (await stream.reader.read(100))[3]))
        return found

    settings_frame = 4  # what an HTTP/2 server begins with
    assert over_link(scenario) == [(over_link.bridged, settings_frame)] * 4
