"""Who we believe a host to be, and how we prove who we are."""

import shutil
import subprocess

import pytest

from tests.lab.sshd import USER, new_key
from tests.lab.waiting import eventually


def fingerprint(public_key):
    listed = subprocess.run(
        ["ssh-keygen", "-lf", "-"], input=public_key, text=True, capture_output=True, check=True
    )
    return listed.stdout.split()[1]


def refusal(lab, *arguments, **options):
    error = lab.error("hosts", "add", "big", "--ssh-config", lab.ssh_config, *arguments, status=1, **options)
    assert [host["name"] for host in lab.json("hosts", "list")["hosts"]] == ["local"]
    assert not lab.hosts[0].root.exists()
    return error


def ssh_accepts(lab):
    return (
        subprocess.run(
            ["ssh", "-F", lab.ssh_config, "-oStrictHostKeyChecking=yes", "big", "true"], env=lab.env
        ).returncode
        == 0
    )


def test_a_new_key_is_refused_without_a_terminal_and_asked_about_with_one(lab):
    big = lab.sshd(known=False, config=["HashKnownHosts yes"])
    error = refusal(lab)
    assert fingerprint(big.public_key) in error["message"] and "--accept-new-host-key" in error["hint"]

    for answer, status in (("n", 1), ("yes", 0)):
        assert not lab.known_hosts.exists()
        terminal = lab.terminal("hosts", "add", "big", "--ssh-config", lab.ssh_config, columns=200)
        terminal.sees("[y/N]")
        assert fingerprint(big.public_key) in terminal.text()
        terminal.type(f"{answer}\r")
        assert terminal.finish() == status

    assert b"Sending the relay" in terminal.received or b"Unpacking the relay" in terminal.received
    assert lab.known_hosts.read_text().startswith("|1|") and ssh_accepts(lab)


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        (["StrictHostKeyChecking accept-new"], []),
        (["StrictHostKeyChecking yes", "HostKeyAlias box"], ["--accept-new-host-key"]),
    ],
)
def test_an_accepted_key_is_added_to_known_hosts_as_ssh_would(lab, config, flags):
    lab.sshd(known=False, config=config)
    lab.known_hosts.write_text("# mine\nnonsense\n@what is this\nother.invalid ssh-ed25519 unfinished")

    lab.add("big", *flags)

    assert lab.known_hosts.read_text().splitlines()[
        3
    ] == "other.invalid ssh-ed25519 unfinished" and ssh_accepts(lab)


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa"])
def test_a_changed_key_is_refused_whatever_was_allowed(lab, kind):
    big = lab.sshd(config=["StrictHostKeyChecking no"])
    new = new_key(big.key, kind)
    big.restart()
    before = lab.known_hosts.read_text()

    error = refusal(lab, "--accept-new-host-key")

    assert error["code"] == "host_key_changed" and "ssh-keygen -R" in error["hint"]
    assert fingerprint(new) in error["message"] and fingerprint(big.public_key) in error["message"]
    assert lab.known_hosts.read_text() == before


def test_a_wrong_key_is_named(lab):
    lab.sshd()
    new_key(wrong := lab.laptop / "wrong")

    error = refusal(lab, "--identity", wrong)

    assert error["code"] == "auth_failed" and str(wrong) in error["message"] and "--identity" in error["hint"]


def test_a_key_with_a_passphrase_works_from_the_callers_agent(lab):
    big = lab.sshd()
    shutil.copy(lab.key, unlocked := lab.laptop / "unlocked")
    subprocess.run(["ssh-keygen", "-qp", "-N", "a secret", "-f", lab.key], check=True, capture_output=True)
    (lab.laptop / "id.pub").unlink()
    assert "passphrase" in refusal(lab)["message"]
    agent = {"SSH_AUTH_SOCK": str(lab.folder / "agent")}
    lab.background(argv=["ssh-agent", "-D", "-a", agent["SSH_AUTH_SOCK"]])
    eventually(
        lambda: (
            subprocess.run(["ssh-add", "-q", unlocked], env=lab.env | agent, capture_output=True).returncode
            == 0
        )
    )

    lab.add("big", env=agent)
    big.link.cut()
    big.link.restore()

    assert lab.cli("run", "--host", "big", "--wait", "--", "echo", "in").out == "in\n"


def test_a_target_can_name_its_user_and_port_and_a_jump_host_is_used(lab):
    big, gate = lab.sshd("big", config=["ProxyJump gate"]), lab.sshd("gate")
    with lab.known_hosts.open("a") as known:
        known.write(f"[127.0.0.1]:{big.port} {big.public_key}")

    lab.shortcuts = False  # the upload shows which way the bytes go
    lab.add("big", f"{USER}@big:{big.port}")

    assert gate.link.carried["up"] > 1_000_000 and big.link.dials == 0
    gate.link.cut()
    eventually(lambda: "proxy" in (lab.json("hosts", "show", "big")["reason"] or ""))


def test_a_revoked_login_stops_the_dialling_until_a_person_acts_or_the_agent_has_a_new_key(lab):
    agent = lab.ssh_agent("agent")
    big = lab.sshd()
    lab.add("big", env=agent)
    job = lab.run("work", "sleep 1000")
    big.authorized_keys.write_text("")
    big.restart()

    assert "accepted no key" in lab.contact("big", "refused")["reason"]
    dials = big.link.dials
    assert lab.error("run", "--host", "big", "--", "true", status=3)["hint"].endswith(
        "`orca-fleet hosts login big`."
    )
    assert lab.json("ps")["uncovered"] == ["big"] and lab.job("work")["verdict"] == "unverifiable"
    assert big.link.dials == dials

    big.authorized_keys.write_text(lab.public_key)
    lab.cli("hosts", "login", "big")
    assert (lab.job("work")["verdict"], lab.job("work")["pid"]) == ("live", job["pid"])

    kept = shutil.copy(lab.key, lab.laptop / "kept")
    subprocess.run(["ssh-keygen", "-qp", "-N", "a secret", "-f", lab.key], check=True)
    big.restart()
    lab.contact("big", "refused")
    subprocess.run(["ssh-add", "-q", kept], env=lab.env | agent, check=True)
    lab.becomes("work", "live")


def test_another_relay_at_the_same_address_says_nothing_about_our_jobs(lab, big):
    lab.run("work", "sleep 1000")
    big.link.cut()
    subprocess.run([big.root / "current/relay", "stop"], check=True)
    (big.state / "relay.db").unlink()
    shutil.rmtree(big.state / "spares")
    big.link.restore()

    assert "another relay" in lab.contact("big", "refused")["reason"]
    assert lab.job("work")["verdict"] == "unverifiable"
    assert lab.error("hosts", "login", "big", status=1)["code"] == "wrong_relay"
