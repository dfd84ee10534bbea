"""`controller use`: a laptop, a server, and hosts that the server reaches with a key of its own."""

import contextlib
import json
import re
import socket

import psutil

from orca_machine.daemon import lifecycle
from orca_machine.daemon.controller_location import ControllerLocation
from tests.lab.sshd import USER, new_key
from tests.lab.waiting import eventually, is_running
from tests.lab.webhook import Webhook


def add_server(lab, **settings):
    """With a passwd file of its own, as ssh takes the home folder from there."""
    server = lab.host("srv", shell="bash", **settings)
    (server.home / ".ssh").mkdir(0o700)
    server.own_key = new_key(server.home / ".ssh/id_ed25519")
    server.location = ControllerLocation(server.root / "server")
    lab.homes.append(server.location.home)
    return server


def introduce(server, host, *, authorised=True, known=True):
    """The server goes past the host's proxy, which stands for the laptop's network."""
    with (server.home / ".ssh/config").open("a") as file:
        file.write(f"Host {host.name}\n HostName 127.0.0.1\n Port {host.port}\n User {USER}\n")
    if known:
        with (server.home / ".ssh/known_hosts").open("a") as file:
            file.write(f"[127.0.0.1]:{host.port} {host.public_key}")
    if authorised:
        with host.authorized_keys.open("a") as file:
            file.write(server.own_key)


def check_streams(lab, server):
    """Terminals, files, ports and waits, with the server's sshd forbidding sockets."""
    server.options.append("AllowStreamLocalForwarding no")
    server.restart()
    lab.run(
        "echo", "echo ready; read line; echo got $line; read line; echo got $line; read line", "--host", "srv"
    )
    terminal = lab.terminal("attach", "echo")
    terminal.sees("ready")
    waiting = lab.background("wait", "echo", "--verbose")
    eventually(lambda: b"connected to controller" in waiting.stderr.readline(), "the wait's start")
    terminal.type("hello\r")
    terminal.sees("got hello")

    (lab.cwd / "data").write_bytes(data := bytes(range(256)) * 20_000)
    lab.cli("cp", "data", "srv:")
    lab.cli("cp", "srv:data", "back")
    assert (server.home / "data").read_bytes() == (lab.cwd / "back").read_bytes() == data
    with socket.create_server(("127.0.0.1", 0)) as far:
        forward = lab.background("forward", "srv", f"0:{far.getsockname()[1]}", "--json")
        with socket.create_connection(
            ("127.0.0.1", json.loads(forward.stdout.readline())["forwards"][0]["local_port"])
        ) as near:
            near.sendall(b"x")
            with far.accept()[0] as accepted:
                assert accepted.recv(1) == b"x"
    forward.kill()

    # A silent server is never answered for, and what waits rides it out.
    server.link.black_hole()
    asking = lab.background("ps")
    eventually(
        lambda: "it stopped answering" in ControllerLocation(lab.home).paths.log.read_text(),
        "the silence being noticed",
    )
    server.link.cut()
    assert (asking.communicate()[0], asking.returncode) == (b"", 3)
    server.link.restore()
    eventually(lambda: not lab.cli("send", "echo", "back", "--enter", status=None).returncode, "the return")
    terminal.sees("got back")
    lab.cli("send", "echo", "--enter")
    assert waiting.wait() == 0


def check_verbs(lab, server, postgres):
    """The server has an orca-fleet of its own, and the verbs about the controller mean the server's."""
    own = lab.background(argv=[server.location.home / "orca-fleet", "--json", "show", "echo"])
    assert json.loads(own.communicate()[0])["verdict"] == "exited"
    url = postgres.database()
    pid = lab.json("controller", "start", "--database", url)["pid"]
    assert postgres.ask(url, "SELECT name FROM hosts ORDER BY name") == [("gpu",), ("later",), ("srv",)]
    assert lab.json("controller", "use", "srv")["pid"] == pid
    assert not lab.json("controller", "stop")["running"] and not lifecycle.lock_owner(
        server.location.paths.lock
    )
    eventually(lambda: not is_running(pid), "its end, which follows its lock's")
    assert not lab.json("controller", "status")["running"]
    assert f"the controller started as pid {pid}" in lab.cli("controller", "logs").out
    assert not lifecycle.lock_owner(server.location.paths.lock)


def check_boot(lab, server):
    """The controller comes back with its server, unless it was stopped."""
    (line,) = re.findall(r"@reboot (.*/server/.*)", server.crontab.read_text())

    def starts_at_boot():
        argv, env = [*server.prefix, "sh", "-c", line], {"HOME": str(server.home)}
        assert lab.background(argv=argv, env=env).wait() == 0
        return bool(lifecycle.lock_owner(server.location.paths.lock))

    assert not starts_at_boot()
    pid = lab.json("controller", "start")["pid"]
    server.link.cut()
    lab.kill(psutil.Process(pid).ppid())
    lab.kill(pid)
    assert starts_at_boot()
    server.link.restore()


def test_a_plan_that_crosses_hosts_finishes_with_the_laptop_off(lab, planner, postgres):
    """One story, as installing a server takes most of its time."""
    server, shut, later = add_server(lab), lab.host("shut"), lab.sshd("later")
    # The server has no key for gpu and shut. Only gpu's sshd reads the file that one is added to.
    keys = lab.folder / "gpu/home/.ssh/authorized_keys"
    gpu = lab.host("gpu", options=[f"AuthorizedKeysFile {keys} {lab.folder / 'gpu/authorized_keys'}"])
    for host in (gpu, shut, later):
        introduce(server, host, authorised=host is later, known=host is not gpu)
    for host in (gpu, shut):
        (host.home / ".ssh").mkdir()
        (host.home / ".ssh/authorized_keys").write_text("# no line break")
    fleet = planner.fleet
    fleet.set_host("gpu", labels={"size": "big"})
    earlier = fleet.run(["sh", "-c", "echo old > earlier; cat"], name="earlier", host="gpu")
    fleet.run(["cat"], name="mine", host="local")
    webhook = Webhook()

    with contextlib.closing(webhook):
        rule = fleet.add_alert_rule(webhook=webhook.url, on=["exited"])
        assert lab.error("controller", "use", "nowhere", status=2)["code"] == "not_found"
        used = lab.cli("controller", "use", "srv", "--own-key")
        assert re.fullmatch(r"# no line break\nssh-ed25519 \S+ orca-fleet@srv\n", keys.read_text())
        assert (shut.home / ".ssh/authorized_keys").read_text() == "# no line break\n"
        assert (
            "gpu: ~/.ssh/authorized_keys now has" in used.err and "controller now starts at boot" in used.err
        )
        assert "shut is left out" in used.err and "1 job goes on running on local" in used.err
        status = lab.json("controller", "status")
        assert (status["host"], status["pid"]) == ("srv", lifecycle.lock_owner(server.location.paths.lock))
        assert [(host.name, host.labels) for host in fleet.hosts()] == [("gpu", {"size": "big"}), ("srv", {})]
        assert [job.id for job in fleet.jobs()] == [earlier.id]
        for words in (
            ["run", "--host", "local", "--", "true"],
            ["hosts", "add", "local"],
            ["cp", "local:a", "b"],
        ):
            assert "local" in lab.error(*words, status=2)["message"]

        # Only the server can log in to this one, and it packs the relay from its own files.
        later.authorized_keys.write_text(server.own_key)
        lab.cli("hosts", "add", "later")
        planner.dispatch(
            "p",
            one={"host": "gpu", "command": f"{planner.until('go')}; touch one"},
            two={"host": "later", "needs": ["one"], "command": "test -e one && touch two"},
            three={"host": "srv", "needs": ["two"], "command": "test -e two && touch three"},
        )
        for host in lab.hosts:
            host.link.cut()
        lab.kill(lab.controller_pid())
        lab.kill(status["pid"])  # which its supervisor mends
        planner.release("go")
        assert webhook.gets("p.three", "exited")["exit_code"] == 0
        assert lab.controller_pid() is None
        assert [each["host"] for each in webhook.taken] == ["gpu", "later", "srv"]

        assert "the controller on srv cannot be reached" in lab.error("ps", status=3)["message"]
        server.link.restore()
        assert planner.end("p")["three"].state == "completed"
        lab.cli("merge", "p.three")
        lab.cli("merge", "earlier")
        assert lab.git("ls-files").split() == ["README", "earlier", "one", "three", "two"]
        assert "another controller" not in lab.cli("notify", "remove", rule.id).err

    check_streams(lab, server)
    check_verbs(lab, server, postgres)
    check_boot(lab, server)
    lab.cli("controller", "use", "local")
    assert [host.name for host in fleet.hosts()] == ["local", "gpu", "shut", "srv"]
    assert lab.becomes("mine", "live")
