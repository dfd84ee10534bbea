"""`web --detach`, and the check of a pairing link."""

import socket
from urllib.parse import urlsplit

from tests.lab.gateway import Device, Gateway
from tests.lab.waiting import eventually, is_running


def test_a_detached_gateway_comes_back_by_itself_and_with_its_controller(lab, webhook):
    def gateway():
        return next((process.pid for process in lab.running("orca_fleet.web")), None)

    def is_served():
        return lab.cli("pair", status=None).returncode == 0

    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = ("web", "--detach", "--listen", str(taken.getsockname()[1]))
        url = lab.json("web", "--detach", "--listen", "0")["url"]
        assert "already in use" in lab.error(*busy, status=1)["message"]
    eventually(is_served, "the return of the one from before")
    link = lab.json("pair")["url"]
    assert link.startswith(url)

    lab.cli("notify", "add", "--webhook", webhook.url)
    job = lab.run("job", "exit 1")
    assert webhook.gets("job", "exited")["url"] == f"{url}#/job/{job['id']}"

    lab.kill(gateway())
    eventually(is_served, "its restart")
    before = gateway()
    lab.kill(lab.controller_pid())
    eventually(lambda: not is_running(before), "its end with the controller")
    eventually(is_served, "its return with the controller")
    with Device(link) as device:
        assert device.enter()["welcome"]["scope"] == "viewer"
        assert "item" in device.call("follow")
        lab.cli("controller", "stop")
    assert gateway() is None and lab.controller_pid() is None

    with socket.create_server(("127.0.0.1", urlsplit(url).port)):
        eventually(lambda: "the web page keeps failing" in lab.cli("ps").err)
        assert "already in use" in lab.error("pair", status=1)["message"]
    assert [lab.json("web", "--stop")["url"] for _ in range(2)] == [url, None]
    lab.cli("controller", "stop")
    lab.run("later", "exit 1")
    assert webhook.gets("later", "exited")["url"] is None and gateway() is None


def test_pair_makes_no_link_that_cannot_work(lab, webhook):
    def refusal(url, **options):
        return lab.error("pair", "--url", url, status=1, **options)["message"]

    gateway = Gateway(lab)
    assert "has another controller" in refusal(gateway.url, env=lab.second_controller())
    assert "would not work" in refusal(webhook.url)
    gateway.stop()
    assert "nothing listens there" in lab.error("pair", status=1)["message"]
    assert lab.json("devices", "list")["devices"] == []
    assert lab.json("pair", "--no-check")["url"].startswith(gateway.url)
