"""The user's SSH set-up. Most of these only dial, as the install is the same whatever the login was."""

import asyncio
import base64
import contextlib
import errno
import os
import shutil
import subprocess
import types

import pytest

from orca_controller.hosts.dialer import Dialer
from orca_controller.links.login import Login
from orca_deploy import shell
from orca_fleet import Fleet, FleetError
from orca_machine.daemon.paths import controller_paths
from orca_proto.v1.hosts_pb2 import HostSettings
from tests.lab.logins import PASSWORD, TwoFactors
from tests.lab.sshd import USER, new_key
from tests.lab.waiting import eventually

BOTH = pytest.mark.parametrize("transport", ["asyncssh", "openssh"])


@pytest.fixture
def dial(lab, monkeypatch):
    """Logs in to each host, answering from `answers`. Returns the last link, and keeps what was asked."""
    monkeypatch.setenv("PATH", f"{lab.laptop}:{os.environ['PATH']}")
    monkeypatch.setattr("orca_controller.links.openssh._JUMP_LINGER_SECONDS", 0)
    paths = controller_paths(lab.home)
    paths.make()

    def run(*names, answers=None, agent="", new_key=False, **settings):
        async def ask(question, echo):
            run.asked.append((question, echo))
            return answers.pop(0)

        async def log_in():
            dialer = Dialer(lab.home, paths.runtime, "test")
            dialer.ssh_agent = agent
            with contextlib.ExitStack() as links:
                for name in names or ["big"]:
                    wanted = HostSettings(target=name, ssh_config=str(lab.ssh_config), **settings)
                    login = Login(any_new_key=new_key, ask=None if answers is None else ask)
                    link = links.enter_context(
                        contextlib.closing(await dialer.dial_with_fallback(name, wanted, login))
                    )
                    link.said = (await shell.run(link, 'echo "in $COLOUR"')).output.decode().strip()
                    assert link.said.startswith("in")
            return link

        run.asked = []
        with asyncio.Runner() as runner:
            try:
                return runner.run(log_in())
            finally:
                runner.run(asyncio.sleep(0.001))  # lets go of the jump hosts

    return run


def lock(key, *form):
    subprocess.run(["ssh-keygen", "-qp", "-N", "a secret", *form, "-f", key], check=True, capture_output=True)


def offered(host):
    return (host.folder / "sshd.log").read_text().count("Failed publickey")


@BOTH
def test_a_passphrase_is_asked_for_only_of_a_key_that_the_host_would_take(lab, dial, transport):
    new_key(other := lab.laptop / "other", passphrase="never needed")
    lab.sshd(config=[f"IdentityFile {other}"])
    lock(lab.key)

    with pytest.raises(FleetError, match=r"needs authentication.*passphrase") as alone:
        dial(transport=transport)
    dial(answers=["a slip", "a secret"], transport=transport)

    assert "ssh-add" in alone.value.hint
    assert dial.asked == [(f"Enter passphrase for key '{lab.key}': ", False)] * 2


def test_a_passphrase_is_typed_once_where_the_config_adds_keys_to_the_agent(lab, dial):
    agent = lab.ssh_agent("agent")["SSH_AUTH_SOCK"]
    lab.sshd(config=["AddKeysToAgent yes"])
    lock(lab.key)

    first = dial(answers=["a secret"], agent=agent)

    assert len(dial.asked) == 1 and "AddKeysToAgent" in first.notes[0]
    assert dial(agent=agent).transport == "asyncssh"


def test_a_passphrase_in_the_keychain_is_never_asked_for_and_a_locked_keychain_is_tried_again(lab, dial):
    # Apple's ssh takes UseKeychain, and leaves it out of what -G prints.
    (keychain := lab.laptop / "keychain").write_text("#!/bin/sh\necho a secret\n")
    (apples := lab.laptop / "ssh").write_text(
        f"#!/bin/sh\n[ -x {keychain} ] && export SSH_ASKPASS={keychain}\n"
        f'exec {shutil.which("ssh")} -oIgnoreUnknown=UseKeychain "$@"\n'
    )
    apples.chmod(0o755)
    big = lab.sshd(config=["UseKeychain yes"], options=["LogLevel VERBOSE"])
    lock(lab.key)

    async def refused():
        dialer, login = Dialer(lab.home, controller_paths(lab.home).runtime, "test"), Login()
        settings = HostSettings(target="big", ssh_config=str(lab.ssh_config))
        with pytest.raises(FleetError, match="needs authentication"):
            await dialer.dial("big", settings, login)
        soon = await dialer.may_try_again(settings, login, is_needed=True)
        login.began -= 60
        return soon, *[await dialer.may_try_again(settings, login, is_needed=each) for each in (False, True)]

    assert asyncio.run(refused()) == (False, False, True)
    keychain.chmod(0o755)
    assert "Keychain" in dial(answers=[]).notes[0] and not dial.asked and not offered(big)


def test_where_macos_keeps_us_from_the_local_network_its_own_ssh_carries_the_link(lab, dial, monkeypatch):
    async def denied(*_):
        raise OSError(errno.EHOSTUNREACH, "No route to host")

    big = lab.sshd()
    monkeypatch.setattr("orca_controller.links.tcp._greeted", denied)
    with pytest.raises(FleetError, match="No route to host"):
        dial()
    assert big.link.dials == 0
    monkeypatch.setattr("orca_controller.links.tcp.sys", types.SimpleNamespace(platform="darwin"))
    (homebrews := lab.laptop / "ssh").write_text(
        f'#!/bin/sh\n[ "$1" = -G ] && exec {shutil.which("ssh")} "$@"\n'
    )
    homebrews.chmod(0o755)

    assert "local network" in dial().notes[0]
    big.link.cut()
    with pytest.raises(FleetError, match="No route to host") as off:
        dial()
    assert "Local Network" in off.value.hint


def test_a_locked_key_in_the_old_format_with_no_public_half_works(lab, dial):
    lab.sshd().authorized_keys.write_text(new_key(lab.key, "rsa"))
    lock(lab.key, "-m", "PEM")
    (lab.laptop / "id.pub").unlink()

    assert dial(answers=["a secret"]).transport == "asyncssh"


@pytest.mark.parametrize("has_public_half", [True, False])
def test_the_configured_agent_is_used_and_offers_the_named_key_alone(lab, dial, has_public_half):
    new_key(stranger := lab.laptop / "stranger")
    right = lab.ssh_agent("the right one", stranger, lab.key)["SSH_AUTH_SOCK"]
    big = lab.sshd(config=[f'IdentityAgent "{right}"'], options=["LogLevel VERBOSE"])
    lock(lab.key)
    if not has_public_half:
        (lab.laptop / "id.pub").unlink()

    link = dial(answers=[], agent=lab.ssh_agent("empty")["SSH_AUTH_SOCK"])

    assert (link.transport, dial.asked, offered(big)) == ("asyncssh", [], 0)


@pytest.mark.parametrize("where", ["beside the key", "CertificateFile", "in the agent"])
def test_certificates_vouch_for_the_user_and_the_host(lab, dial, where):
    authority = new_key(signer := lab.laptop / "ca")
    certificate = lab.laptop / ("elsewhere" if where == "CertificateFile" else "id-cert.pub")
    config = {"CertificateFile": [f"CertificateFile {certificate}"], "in the agent": ["IdentitiesOnly no"]}
    big = lab.sshd(known=False, config=config.get(where, []))
    for flags, key in ((["-n", USER], lab.key), (["-h", "-n", "127.0.0.1"], big.key)):
        subprocess.run(["ssh-keygen", "-q", "-s", signer, "-I", "lab", *flags, f"{key}.pub"], check=True)
    (lab.laptop / "id-cert.pub").rename(certificate)
    big.authorized_keys.write_text(f"cert-authority {authority}")
    big.options.append(f"HostCertificate {big.key}-cert.pub")
    big.restart()
    lab.known_hosts.write_text(f"@cert-authority * {authority}")
    agent = lab.ssh_agent("agent", lab.key)["SSH_AUTH_SOCK"] if where == "in the agent" else ""
    if agent:
        lock(lab.key)
        certificate.unlink()

    assert dial(agent=agent).transport == "asyncssh"


@BOTH
def test_a_wrong_password_is_asked_for_again_and_nobody_there_costs_no_attempt(lab, dial, transport):
    factors = TwoFactors(lab, config=["NumberOfPasswordPrompts 2"])
    (lab.folder / "pam-big/code").write_text("123456")

    with pytest.raises(FleetError, match="needs authentication"):
        dial(transport=transport)
    assert factors.attempts == 0
    with pytest.raises(FleetError) as wrong:
        dial(answers=["no", "nor this"], transport=transport)
    dial(answers=["a slip", PASSWORD, "123456"], transport=transport)

    assert wrong.value.code == "auth_failed" and factors.attempts == 5
    assert not any(echo for _, echo in dial.asked) and dial.asked[2][0].startswith(f"({USER}@127.0.0.1) ")


def test_a_host_whose_pam_is_slow_to_open_a_session_is_waited_for(lab, dial):
    TwoFactors(lab)
    (lab.folder / "pam-big/code").write_text("123456")
    with (lab.folder / "pam-big/sshd").open("a") as stack:
        stack.write("session required pam_exec.so type=open_session /bin/sleep 10\n")

    assert dial(answers=[PASSWORD, "123456"], transport="asyncssh").said == "in"


def test_hosts_behind_one_jump_host_share_its_connection_and_its_login(lab, dial):
    gate = TwoFactors(lab, "gate")
    (lab.folder / "pam-gate/code").write_text("123456")
    for name in ("one", "two"):
        lab.sshd(name, config=["ProxyJump gate"])

    dial("one", "two", answers=[PASSWORD, "123456"])

    assert gate.host.link.dials == 1


def test_a_proxy_command_may_ask_too_and_its_failure_is_quoted(lab, dial):
    gate = lab.sshd("gate", known=False)
    lab.sshd(
        config=[f"ProxyCommand ssh -F {lab.ssh_config} -W %h:%p gate", "SetEnv COLOUR=blue"],
        options=["AcceptEnv COLOUR"],
    )

    assert dial(answers=["yes"]).said == "in blue"
    ((question, echo),) = dial.asked
    assert "fingerprint is" in question and echo
    gate.link.cut()
    with pytest.raises(FleetError, match=r"the proxy to .* failed: .*(reset|closed)") as cut:
        dial()
    assert cut.value.code == "unreachable"


def test_under_openssh_a_new_key_is_asked_about_and_a_changed_one_refused(lab, dial):
    big = lab.sshd(known=False)

    with pytest.raises(FleetError, match="SHA256:") as unknown:
        dial(transport="openssh")
    dial(transport="openssh", new_key=True)
    new_key(big.key)
    big.restart()
    with pytest.raises(FleetError, match="SHA256:") as changed:
        dial(transport="openssh", new_key=True)

    assert (unknown.value.code, changed.value.code) == ("host_key_unknown", "host_key_changed")


def test_what_only_openssh_can_do_selects_it_and_says_why(lab, dial):
    def string(data):
        return len(data).to_bytes(4) + data

    public = string(b"sk-ssh-ed25519@openssh.com") + string(bytes(32)) + string(b"ssh:")
    secret = bytes(8) + public + b"\1" + string(b"handle") + string(b"") + string(b"")
    secret += bytes(range(1, -len(secret) % 8 + 1))
    body = (
        b"openssh-key-v1\0"
        + string(b"none") * 2
        + string(b"")
        + (1).to_bytes(4)
        + string(public)
        + string(secret)
    )
    token = lab.laptop / "id_sk"
    token.touch(0o600)
    token.write_bytes(
        b"-----BEGIN OPENSSH PRIVATE KEY-----\n%s-----END OPENSSH PRIVATE KEY-----\n"
        % base64.encodebytes(body)
    )
    lab.sshd("token", config=[f"IdentityFile {token}"])
    lab.sshd("kerberos", config=["GSSAPIAuthentication yes"])
    (klist := lab.laptop / "klist").write_text("#!/bin/sh\nexit 1\n")
    klist.chmod(0o755)
    old = "Ciphers 3des-cbc"
    lab.sshd("ancient", config=[old], options=[old])

    assert "id_sk is a hardware key" in dial("token").notes[0]
    assert dial("token", transport="asyncssh").notes == []
    assert dial("kerberos").transport == "asyncssh"
    klist.write_text("#!/bin/sh\nexit 0\n")
    assert "Kerberos ticket" in dial("kerberos").notes[0]
    assert "ssh logs in there and asyncssh does not" in dial("ancient").notes[0]


def test_where_only_ssh_gets_as_far_as_the_login_its_questions_and_its_faults_are_the_users(
    lab, dial, monkeypatch
):
    lab.sshd(known=False).link.waits_for_client = True
    lock(lab.key)
    monkeypatch.setattr("orca_controller.links.tcp.DIAL_SECONDS", 1)

    with pytest.raises(FleetError, match="SHA256:") as alone:
        dial()

    assert alone.value.code == "host_key_unknown"
    assert dial(answers=["yes", "a secret"]).transport == "openssh"


def test_a_key_that_was_accepted_is_kept_though_the_login_then_fails(lab, dial):
    big = lab.sshd(known=False)
    big.authorized_keys.write_text("")

    with pytest.raises(FleetError, match="accepted no key"):
        dial(new_key=True, transport="asyncssh")

    assert big.public_key.split()[1] in lab.known_hosts.read_text()


def test_the_users_control_master_is_used_and_left_running(lab):
    config = [
        "ControlMaster auto",
        f"ControlPath {lab.folder}/master",
        "RemoteCommand exec tmux",
        "RequestTTY force",
    ]
    big = lab.sshd(config=config)
    master = lab.background(argv=["ssh", "-F", lab.ssh_config, "-N", "big"])
    eventually((lab.folder / "master").exists)
    big.authorized_keys.write_text("")

    said = lab.add("big").err

    assert (
        "openssh transport is used, as your ssh config sets a ControlMaster" in said
        and "RemoteCommand" in said
    )
    assert lab.cli("run", "--wait", "--", "echo", "in").out == "in\n"
    lab.cli("hosts", "remove", "big")
    assert master.poll() is None and big.link.dials == 1


@BOTH
def test_jobs_keep_a_forwarded_agent_across_reconnects_and_fail_quickly_without(lab, transport):
    agent = lab.ssh_agent("agent", lab.key)
    big = lab.sshd(config=["ForwardAgent yes"])
    lab.add("big", "--transport", transport, env=agent)
    lab.run("old", "while :; do ssh-add -L > new 2>&1; mv new keys; sleep 0.05; done")
    key = lab.public_key.split()[1]

    def has_key():
        return (big.home / "keys").exists() and key in (big.home / "keys").read_text()

    eventually(has_key, "the key in the job")
    big.link.cut()
    eventually(lambda: not has_key(), "a failure, and no hang")
    big.link.restore()
    eventually(has_key, "the key in the same job again")
    with Fleet(lab.home) as fleet:
        assert fleet.wait(fleet.run(["ssh-add", "-l"], host="big", cwd="~").id)[0].exit_code == 0
    lab.kill(lab.controller_pid())
    eventually(lambda: not lab.running("ssh"), "the end of our ssh")


def test_import_lists_aliases_and_adds_those_that_are_named(lab):
    big, down = lab.sshd(), lab.sshd("down")
    down.link.cut()
    included = lab.laptop / "more.conf"
    lab.ssh_config.rename(included)
    lab.ssh_config.write_text(
        f'Include {lab.laptop}/*.conf\nhost=a "b" *.lan !c # d\n  HostName 127.0.0.1\n  User u\n'
    )
    command = ("hosts", "import", "--ssh-config", lab.ssh_config)

    assert "Did you mean big" in lab.error(*command, "bigg", status=2)["hint"]
    partly = lab.json(
        *command, "down", "big", "--label", "site=lab", status=3, env=lab.ssh_agent("agent", lab.key)
    )

    assert [(host["name"], host["labels"]) for host in partly["hosts"]] == [("big", {"site": "lab"})]
    assert partly["error"]["message"].startswith("down: ")
    assert [tuple(each.values()) for each in lab.json(*command)["aliases"]] == [
        ("big", f"{USER}@127.0.0.1:{big.link.port}", "big"),
        ("down", f"{USER}@127.0.0.1:{down.link.port}", None),
        ("a", "u@127.0.0.1:22", None),
        ("b", "u@127.0.0.1:22", None),
    ]
    assert lab.cli("run", "--host", "big", "--wait", "--", "sh", "-c", "echo [$SSH_AUTH_SOCK]").out == "[]\n"
