"""ORCA_FLEET_PORT."""

import socket
from types import SimpleNamespace

from orca_relay.jobs.ports import PORTS, Ports


def job(port, exited=False):
    return SimpleNamespace(record=SimpleNamespace(port=port), exited=exited)


def test_jobs_of_one_worktree_get_different_ports_while_they_live():
    jobs = []
    ports = Ports(lambda: jobs)
    with ports.reserved("other") as reserved:
        for _ in range(50):
            jobs.append(job(ports.choose("same", earlier=reserved)))

    chosen = {each.record.port for each in jobs}
    assert len(chosen) == 50 and chosen <= set(PORTS) and reserved not in chosen


def test_an_earlier_port_is_kept_unless_something_listens_on_it():
    with socket.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("127.0.0.1", 0))
        earlier = listener.getsockname()[1]
        ports = Ports(lambda: [job(earlier, exited=True)])
        assert ports.choose("a", earlier) == earlier
        listener.listen()
        assert ports.choose("a", earlier) != earlier


def test_a_setup_a_shell_a_check_and_a_restart_have_the_jobs_port(lab):
    lab.repository({"orca-fleet.toml": 'setup = "echo $ORCA_FLEET_PORT >setup-port"\n'})
    script = "echo port $ORCA_FLEET_PORT $(cat setup-port); exec sleep 600"
    first, second = lab.json("run", "--name", "web", "--count", "2", "--", "sh", "-c", script)["jobs"]
    port = first["port"]

    assert port != second["port"] and str(port) in lab.cli("show", "web-1").out
    lab.prints("web-1", f"port {port} {port}")
    assert lab.cli("shell", "web-1", "--", "printenv", "ORCA_FLEET_PORT").out.strip() == str(port)
    compared = lab.cli("compare", "web", "--check", f"test $ORCA_FLEET_PORT = {port}").out
    assert compared.count("passed") == compared.count("failed") == 1
    assert lab.json("restart", "web-1")["jobs"][0]["port"] == port
