"""Rules, the alerts that a job's changes make, and single deliveries."""

import asyncio
import base64
import contextlib
import json
import os
import socket
import ssl
import subprocess
import time
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

import pytest

from orca_machine import certificates
from orca_proto import alert_rules
from orca_proto.errors import FleetError
from orca_proto.v1.agents_pb2 import STATE_DONE, STATE_WAITING, STATE_WORKING, Question, StateChange, Status
from orca_proto.v1.alerts_pb2 import AlertRule, StoredAlertRule
from orca_proto.v1.model_pb2 import PHASE_EXITED, PHASE_RUNNING, JobRecord
from orca_relay.alerts import delivery, outbox, triggers, webhooks
from orca_relay.alerts.delivery import Failure
from orca_relay.alerts.triggers import Alert, Cursor
from orca_relay.store.store import Store
from tests.lab.waiting import eventually, is_running
from tests.lab.webhook import Webhook

TEXT = "<!channel> & <http://a|b>\r\nX-Evil: \u00e9"


def alert(name="1", age=0):
    return Alert(
        id=name,
        event="waiting",
        at=datetime.fromtimestamp(time.time() - age, UTC),
        host="big",
        title="a waits",
        text=TEXT,
    )


def deliver(env=None, **rule):
    rule = alert_rules.completed(AlertRule(**rule))
    return asyncio.run(delivery.deliver(rule, alert(), {"PATH": os.defpath, **(env or {})}))


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"webhook": "file:///hush"}, "not an http"),
        ({"webhook": "https:///hush"}, "not an http"),
        ({"webhook": "http://a:hush/"}, "bad address or port"),
        ({"webhook": "http://a/hush\r\nX: y"}, "holds a space"),
        ({"webhook": "http://a", "headers": {"A": "hush\r\nB: c"}}, "not one line"),
        ({"webhook": "http://a", "headers": {"Bearer hush": ""}}, "header's name"),
        ({"webhook": "http://a", "format": "xml"}, "no format 'xml'"),
        ({"command": " "}, "empty"),
        ({"command": "x" * 20_000}, "at most 16 KiB"),
        ({"command": "x", "format": "slack"}, "for a webhook"),
        ({"command": "x", "events": ["finished"]}, "no event 'finished'"),
    ],
)
def test_a_bad_rule_is_refused_without_repeating_its_secrets(rule, cause):
    with pytest.raises(FleetError, match=cause) as refusal:
        alert_rules.completed(AlertRule(**rule))
    assert "hush" not in refusal.value.message


def test_the_format_follows_the_server_and_only_the_server_is_shown():
    servers = {
        "ntfy.sh": "ntfy",
        "hooks.slack.com": "slack",
        "discord.com": "discord",
        "example.invalid:8": "json",
    }
    for server, expected in servers.items():
        wish = AlertRule(webhook=f"https://me:hush@{server}/hush?hush", headers={"token": "hush"})
        shown = alert_rules.without_secrets(alert_rules.completed(wish))
        assert (shown.format, shown.webhook, dict(shown.headers)) == (
            expected,
            f"https://{server}/...",
            {"Token": ""},
        )


def test_only_news_makes_an_alert():
    def job(*changes, question="", phase=PHASE_RUNNING, **more):
        history = [
            StateChange(state=state, at=at, only_ready=only_ready)
            for at, (state, only_ready) in enumerate(changes, 1)
        ]
        status = Status(state=changes[-1][0], history=history, question=Question(id=question))
        return JobRecord(id="j", name="j", phase=phase, status=status, **more)

    def events(before, after):
        return [
            each.alert.event
            for each in triggers.since(triggers.cursor_of(before) if before else Cursor(), after, 9)
            if each.for_chosen
        ]

    ready, working, waiting = (STATE_DONE, True), (STATE_WORKING, False), (STATE_WAITING, False)
    asking = job(ready, working, waiting, question="q1")
    assert events(None, job(ready, working)) == []
    assert events(job(ready), asking) == ["waiting"]
    assert events(asking, asking) == []
    assert events(asking, job(ready, working, waiting, question="q2")) == ["waiting"]
    assert events(asking, job(ready, working, waiting, (STATE_DONE, False), phase=PHASE_EXITED)) == [
        "done",
        "exited",
    ]
    for quiet in ({"hibernated": True}, {"shell": True}):
        assert events(job(ready), job(ready, phase=PHASE_EXITED, **quiet)) == []


def test_a_jobs_text_stays_text_for_ntfy_and_slack(webhook):
    url = webhook.url.replace("//", "//me:p%40ss@")
    assert deliver(webhook=f"{url}/topic?priority=low", format="ntfy") is None
    assert deliver(webhook=url, format="slack", headers={"authorization": "Bearer t"}) is None

    ntfy, slack = webhook.posts
    assert (urlsplit(ntfy.path).path, ntfy.body, ntfy.headers["X-Evil"]) == ("/topic", TEXT, None)
    assert parse_qs(urlsplit(ntfy.path).query) == {
        "priority": ["low"],
        "title": ["big: a waits"],
        "tags": ["waiting"],
    }
    assert base64.b64decode(ntfy.headers["Authorization"].removeprefix("Basic ")) == b"me:p@ss"
    assert json.loads(slack.body)["text"].startswith(
        "big: a waits\n&lt;!channel&gt; &amp; &lt;http://a|b&gt;"
    )
    assert slack.headers.get_all("Authorization") == ["Bearer t"]


@pytest.mark.parametrize(
    ("facts", "place"),
    [
        (
            {"job_id": "ab", "task": "p.a", "question": triggers.Question("q3", "", "", [])},
            "#/job/ab?question=q3",
        ),
        ({"job_id": "ab", "task": "p.a"}, "#/task/p.a"),
        ({"job_id": "ab", "event": "pull-request"}, "#/job/ab/pr"),
        ({"plan": "p"}, "#/plan/p"),
        ({"event": "held"}, "#/report"),
        ({}, ""),
    ],
)
def test_an_alert_links_to_its_subject_in_every_format(facts, place):
    alert = triggers.Alert(
        **{"id": "1", "event": "done", "at": datetime.now(UTC), "title": "a", "text": "b"} | facts
    )
    alert.url = alert.link("https://box.example/fleet/")
    assert alert.url == f"https://box.example/fleet/{place}"

    def post(kind):
        return webhooks.post(AlertRule(webhook="https://hooks.example/a", format=kind), alert)

    assert parse_qs(urlsplit(post("ntfy").url).query)["click"] == [alert.url]
    assert json.loads(post("json").body)["url"] == alert.url
    assert json.loads(post("slack").body)["text"].endswith(f"\n<{alert.url}>")
    assert json.loads(post("discord").body)["content"].endswith(f"\n<{alert.url}>")


def test_discord_gets_content_that_fits_and_can_neither_mention_nor_leave_its_code_block():
    rule = alert_rules.completed(
        AlertRule(webhook="https://discordapp.com/api/webhooks/1/t/slack?thread_id=2")
    )
    text = "@everyone".ljust(triggers.TEXT_LIMIT, "`")
    alert = triggers.Alert(
        id="1", event="done", at=datetime.now(UTC), host="big", title="_a_ is done", text=text
    )

    post = webhooks.post(rule, alert)

    body = json.loads(post.body)
    title, block, after = body["content"].split("```")
    assert post.url == "https://discordapp.com/api/webhooks/1/t?thread_id=2&wait=true"
    assert (title, block.replace("\u200b", ""), after) == ("big: \\_a\\_ is done\n", f"\n{text}\n", "")
    assert len(body["content"]) <= 2000 and body["allowed_mentions"] == {"parse": []}


def test_what_a_server_answers_decides_on_another_try(webhook):
    webhook.headers = {"Retry-After": "40", "Location": "/elsewhere"}
    for webhook.status, final in {302: True, 403: True, 429: False, 500: False}.items():
        failure = deliver(webhook=webhook.url)
        assert (failure.final, failure.wait, str(webhook.status) in failure.reason) == (final, 40, True)
    assert len(webhook.posts) == 4
    assert [outbox.pause_after(*each) for each in ((1, 0), (4, 0), (4, 40), (5000, 0))] == [1, 8, 40, 300]


@pytest.mark.slow
def test_a_certificate_is_checked_against_those_of_the_users_login_or_else_the_systems(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=lab -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with contextlib.closing(Webhook(tls)) as webhook:
        assert "CERTIFICATE_VERIFY_FAILED" in deliver(webhook=webhook.url).reason
        assert deliver({"SSL_CERT_FILE": str(certificate)}, webhook=webhook.url) is None
        assert len(webhook.posts) == 1

        # As a portable Python on Red Hat, which finds none by itself.
        monkeypatch.setattr(ssl.SSLContext, "set_default_verify_paths", lambda _: None)
        monkeypatch.setattr(certificates, "SYSTEM_CERTIFICATES", ["/no/such/file", str(certificate)])
        for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
            monkeypatch.delenv(name, raising=False)
        with certificates.tls().wrap_socket(socket.socket(), server_hostname="127.0.0.1") as connection:
            connection.connect(("127.0.0.1", urlsplit(webhook.url).port))


def test_a_command_that_hangs_is_ended_with_its_children(tmp_path, monkeypatch):
    monkeypatch.setattr(delivery, "TRY_SECONDS", 1)
    assert "more than 1 s" in deliver(command=f"sleep 600 & echo $! > {tmp_path}/pid; wait").reason
    eventually(lambda: not is_running(int((tmp_path / "pid").read_text())), "the child's end")


def test_an_alert_that_always_fails_holds_up_no_other_and_the_queue_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "pause_after", lambda tries, _: 0 if tries < 5 else 600)
    monkeypatch.setattr(outbox, "MOST_PENDING", 3)
    tried = []

    async def scenario():
        box, last = (
            outbox.Outbox(StoredAlertRule(rule=AlertRule(id="r")), Store(tmp_path / "db")),
            asyncio.Event(),
        )

        async def fare(each):
            tried.append(each.id)
            return last.set() if each.id == "good" else Failure("no")

        for each in (alert("displaced"), alert("stale", age=2 * 86400), alert("poison"), alert("good")):
            box.add(each)
        running = asyncio.create_task(box.run(fare))
        await last.wait()
        running.cancel()
        return box.tally

    tally = asyncio.run(scenario())
    assert tried == ["stale", *["poison"] * 5, "good"]
    assert (tally.delivered, tally.pending, tally.dropped) == (1, 1, 2)
