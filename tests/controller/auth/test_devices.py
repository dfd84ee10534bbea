"""Pairing, scopes and the gateway's guards, against a real controller."""

import contextlib
import http.client
import os
import ssl
import subprocess
import sys

import grpc
import pytest
from google.protobuf import descriptor_pool
from nacl.public import Box, PrivateKey, PublicKey
from websockets.exceptions import ConnectionClosed, InvalidStatus

from orca_controller import app  # noqa: F401  (loads every service's descriptor)
from orca_machine.daemon.paths import controller_paths
from orca_proto.v1 import attachments_pb2, conversations_pb2, model_pb2, plans_pb2, watching_pb2
from orca_proto.v1.watching_pb2_grpc import DevicesStub
from tests.lab.gateway import Device, Gateway
from tests.lab.lab import PROGRAM
from tests.lab.waiting import DEADLINE, eventually

READS = {
    *("Overview/Follow", "Controller/List", "Controller/ReadScreen", "Controller/ReadLog"),
    *("Results/Locate", "Results/Diff", "Plans/ListTasks", "Plans/ReadInbox", "Agents/ListPrompts"),
    *("Conversations/ReadTranscript", "Conversations/CountUsage", "Conversations/ListAccounts"),
    *("Plans/CountLines", "PullRequests/ListPullRequests", "Results/ListChanges", "Results/ReadChange"),
}
STEERS = {
    *("Agents/Answer", "Agents/Prompt", "Agents/Interrupt", "Controller/Attach", "Controller/SendInput"),
    *("Plans/ChangeTask", "Plans/Reply", "Agents/ChangePrompt", "Results/MarkReviewed"),
}
LAUNCHES = {
    *("Launching/Launch", "Launching/ListLaunchAgents", "Launching/ListBranches", "Launching/Propose"),
    *("Controller/StopJobs", "Conversations/Resume", "Attachments/Upload"),
}


def close_code(device):
    with pytest.raises(ConnectionClosed) as closed:
        while True:
            device.socket.recv(DEADLINE)
    return closed.value.rcvd and closed.value.rcvd.code


def refusal(link, **changes):
    with Device(link) as device:
        vars(device).update(changes)
        return device.enter()["closing"]["message"]


def test_bad_tokens_frames_and_calls_are_refused_and_logged_and_touch_nobody_else(lab):
    lab.run("job", "exec cat")
    gateway = Gateway(lab)
    with contextlib.ExitStack() as stack:
        bystander = stack.enter_context(Device(used := gateway.pair("viewer", "--name", "tablet")))
        assert bystander.enter()["welcome"]["scope"] == "viewer"
        cancelled = lab.json("pair", "--request-id", "again")
        assert lab.json("pair", "--request-id", "again") == cancelled
        lab.cli("devices", "revoke", cancelled["device"]["id"][:6])
        for link, changes, why in (
            (used, {}, "already been used"),
            (gateway.pair("viewer", "--expires", "1ms"), {}, "has expired"),
            (cancelled["url"], {}, "link has been revoked"),
            (used, {"token": os.urandom(16)}, "is not known"),
            (used, {"token": b""}, "is not paired"),
        ):
            assert why in refusal(link, **changes)
            gateway.logs(why)
            assert why in lab.cli("controller", "logs").out
        device = stack.enter_context(Device(gateway.pair("operator", "--name", "phone")))
        device.enter()
        assert "another connection" in device.enter(proof=device.proof)["closing"]["message"]

        def beat():
            return device.frame(id=0, method="beat")

        for times, frames in enumerate(
            (
                lambda: [os.urandom(64)],
                lambda: [beat()] * 2,
                lambda: [beat(), beat()][::-1],
                lambda: ["plain text"],
            ),
            1,
        ):
            device.enter()
            with contextlib.suppress(ConnectionClosed):
                for frame in frames():
                    device.socket.send(frame)
            assert close_code(device) == 1008
            gateway.logs("forged, replayed or out of order", times)
        device.dial().send(bytes(1025))
        assert close_code(device) == 1009
        device.enter()
        assert "no job" in device.call("prompt", job="nobody", text="x" * (1 << 20))["error"]["message"]
        with contextlib.suppress(ConnectionClosed):
            device.socket.send(bytes(3 << 20))
        gateway.logs("too large", times=2)

        for method, fields in (
            ("prompt", {"text": "hi"}),
            ("answer", {"question": "1", "allow": True}),
            ("approve", {"task": "a"}),
            ("run", {}),
        ):
            assert bystander.call(method, job="job", **fields)["error"]["code"] == "not_allowed"
            gateway.logs(f"the call '{method}'")
        assert "Agents/Prompt is outside the scope viewer" in lab.cli("controller", "logs").out
        assert "Expected `str`" in bystander.call("changes", subject=5)["error"]["message"]
        bystander.call("terminal", job="job", size=[40, 20])
        assert bystander.hear(lambda said: "error" in said)["error"]["code"] == "not_allowed"

        device.enter()
        assert "item" in device.call("follow")
        assert lab.json("devices", "revoke", "phone")["devices"][0]["state"] == "revoked"
        assert "revoked" in device.hear(lambda said: "closing" in said)["closing"]["message"]
        close_code(device)
        assert "revoked" in device.enter()["closing"]["message"]
        for expiry in ("1ms", "5m"):
            gateway.pair("viewer", "--name", "twice", "--expires", expiry)
        assert (
            lab.json("devices", "revoke", "twice")["devices"][0]["expires_at"] > lab.job("job")["observed_at"]
        )
        assert "Did you mean tablet" in lab.error("devices", "revoke", "tablt", status=2)["hint"]

        for origin in ("http://elsewhere.example", "null", None):
            with pytest.raises(InvalidStatus, match="403"), Device(used, origin=origin) as stranger:
                stranger.dial()
        gateway.logs("elsewhere.example")
        with pytest.raises(InvalidStatus, match="429"):
            for _ in range(200):
                with Device(used) as stranger:
                    stranger.dial()
        gateway.logs("too many tries")

        ((_, job),) = bystander.call("follow")["item"]["jobs"]
        assert (job["name"], job["verdict"]) == ("job", "live")
        assert lab.json("screen", "job")["columns"] == 120
    gateway.stop()
    assert not any(used.rpartition("=")[2] in line for line in gateway.log)


@contextlib.contextmanager
def admitted(channel, scope):
    """The ticket of a new device, got as a gateway would get it."""
    stub, key, keys = DevicesStub(channel), PrivateKey.generate(), [os.urandom(32), os.urandom(32)]
    invitation = stub.Pair(watching_pb2.PairRequest(request_id=scope, scope=scope, seconds=60))
    box = Box(key, PublicKey(invitation.controller_key))
    proof = bytes(box.encrypt(b"".join([*keys, invitation.token])))
    call = stub.Admit(
        watching_pb2.ConnectionKeys(page=keys[0], gateway=keys[1], device=bytes(key.public_key), sealed=proof)
    )
    yield next(call).ticket
    call.cancel()


def outcome(channel, ticket, name, *requests):
    call = channel.stream_stream(f"/device.{ticket}/orca.v1.{name}")(
        each.SerializeToString() for each in requests or [model_pb2.Empty()]
    )
    try:
        list(call) if requests else next(call, None)
    except grpc.RpcError as error:
        return error.details()
    finally:
        call.cancel()
    return "answered"


def test_the_controller_itself_holds_a_device_to_its_scope(lab):
    lab.run("job", "exec cat")
    pool = descriptor_pool.Default()
    services = (
        "Controller",
        "Agents",
        "Results",
        "Objects",
        "Conversations",
        "HostAdmin",
        "Plans",
        "PullRequests",
        "Overview",
        "Devices",
        "Launching",
        "Attachments",
        "Alerts",
    )
    every = [
        f"{name}/{each.name}"
        for name in services
        for each in pool.FindServiceByName(f"orca.v1.{name}").methods
    ]
    account, change, attach = conversations_pb2.AccountRequest, plans_pb2.TaskChange, model_pb2.AttachInput
    with grpc.insecure_channel(f"unix:{controller_paths(lab.home).socket}") as channel:
        with admitted(channel, "SCOPE_VIEWER") as ticket:
            assert {name for name in every if outcome(channel, ticket, name) != "not_allowed"} == READS
            watching = attach(open=model_pb2.AttachOpen(job="job", read_only=True))
            assert outcome(channel, ticket, "Controller/Attach", watching, attach(keys=b"x")) == "not_allowed"
            assert (
                outcome(channel, ticket, "Plans/ReadInbox", plans_pb2.InboxRequest(acknowledge=[1]))
                == "not_allowed"
            )
        eventually(lambda: outcome(channel, ticket, "Controller/List") == "unreachable")
        with admitted(channel, "SCOPE_OPERATOR") as ticket:
            allowed = {name for name in every if outcome(channel, ticket, name) != "not_allowed"}
            assert allowed == READS | STEERS
            for name, request in (
                ("Plans/ChangeTask", change(verb=change.CANCEL, task="a")),
                (
                    "Conversations/ChangeAccount",
                    account(change=conversations_pb2.ACCOUNT_CHANGE_REMOVE, force=True),
                ),
                ("Conversations/ChangeAccount", account(change=conversations_pb2.ACCOUNT_CHANGE_ADD)),
            ):
                assert outcome(channel, ticket, name, request) == "not_allowed"
        with admitted(channel, "SCOPE_LAUNCHER") as ticket:
            refused = {name for name in every if outcome(channel, ticket, name) == "not_allowed"}
            # With no repository in its grant, an empty request for these is refused too.
            assert set(every) - refused == READS | STEERS | LAUNCHES - {
                "Launching/Launch",
                "Launching/ListBranches",
            }
            for_a_job = attachments_pb2.UploadFrame(open=attachments_pb2.UploadOpen(job="job"))
            assert outcome(channel, ticket, "Attachments/Upload", for_a_job) == "not_allowed"


def test_the_gateway_serves_its_own_files_over_tls_and_drops_a_page_that_misses_its_beats(lab):
    certificate, key = lab.laptop / "cert.pem", lab.laptop / "key.pem"
    making = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*making.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    assert "not a certificate and its key" in lab.error("web", "--tls-cert", key, status=2)["message"]
    assert "at most 1d" in lab.error("pair", "--no-check", "--expires", "2d", status=2)["message"]
    hurried = (
        "from orca_fleet.web import session; session.BEAT_SECONDS = 0.5; "
        "from orca_fleet.commands.main import main; main()"
    )
    gateway = Gateway(
        lab, "--tls-cert", certificate, "--tls-key", key, program=[sys.executable, "-c", hurried]
    )
    assert gateway.url == f"https://127.0.0.1:{gateway.port}/"
    assert "already in use" in lab.error("web", "--listen", str(gateway.port), status=1)["message"]
    assert "trust a certificate that this machine does not" in lab.cli("pair").err
    trust = ssl.create_default_context(cafile=certificate)

    def get(path):
        with contextlib.closing(http.client.HTTPSConnection("127.0.0.1", gateway.port, context=trust)) as web:
            web.request("GET", path)
            response = web.getresponse()
            return response.status, response.headers["Content-Security-Policy"], response.read()

    status, policy, page = get("/")
    assert status == 200 and "default-src 'none'" in policy and b"//" not in page
    assert b"Permission is hereby granted" in get("/vendor/xterm.LICENSE")[2]
    assert get("/../gateway.py")[0] == 404

    with Device(gateway.pair("viewer"), ssl=trust) as device:
        device.enter()
        for _ in range(3):
            device.hear(lambda said: "beat" in said)
            device.socket.send(device.frame(id=0, method="beat"))
        assert close_code(device) is None
        gateway.logs("stopped answering")
    gateway.stop()


@pytest.mark.extended
def test_a_servers_controller_pairs_and_limits_devices_through_a_gateway_here_or_there(lab, big):
    lab.run("job", "exec cat")
    lab.cli("controller", "use", "big")
    for program in (PROGRAM, big.root / "server/orca-fleet"):
        gateway = Gateway(lab, program=[program])
        with Device(gateway.pair("viewer")) as device:
            device.enter()
            assert [job["name"] for _, job in device.call("follow")["item"]["jobs"]] == ["job"]
            assert device.call("terminal", job="job")["item"]["columns"] == 120
            assert device.call("interrupt", job="job")["error"]["code"] == "not_allowed"
            lab.cli("devices", "revoke", device.id)
            assert "revoked" in device.hear(lambda said: "closing" in said)["closing"]["message"]
        gateway.stop()
    lab.cli("controller", "stop")
