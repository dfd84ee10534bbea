"""The request that a webhook is sent for an alert. There is no IO here."""

import base64
import html
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

import msgspec

from orca_proto import VERSION
from orca_proto.v1.alerts_pb2 import AlertRule
from orca_relay.alerts.noticing import Alert

_URGENT = ("waiting", "blocked", "task-failed", "question")


class Post(msgspec.Struct):
    url: str
    headers: dict[str, str]
    body: str


def post(rule: AlertRule, alert: Alert) -> Post:
    url, title = urlsplit(rule.webhook), f"{alert.host}: {alert.title}"
    headers = {
        "Content-Type": "application/json",
        "User-Agent": f"orca-fleet/{VERSION}",
        "Idempotency-Key": alert.id,
    }
    credentials, at, server = url.netloc.rpartition("@")
    if at:
        user, _, password = map(unquote, credentials.partition(":"))
        headers["Authorization"] = "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
    query, body = url.query, msgspec.json.encode(_slack(title, alert) if rule.format == "slack" else alert)
    if rule.format == "ntfy":
        # As parameters, which unlike headers take any text. Those that the URL has already stay.
        ours = {
            "title": title,
            "tags": alert.event,
            "priority": "high" if alert.event in _URGENT else "default",
        }
        added = urlencode({name: value for name, value in ours.items() if name not in parse_qs(query)})
        query, body = "&".join(filter(None, [query, added])), (alert.text or alert.title).encode()
        headers["Content-Type"] = "text/plain; charset=utf-8"
    address = url._replace(netloc=server, query=query, fragment="").geturl()
    return Post(address, headers | dict(rule.headers), body.decode())


def _slack(title: str, alert: Alert) -> dict[str, object]:
    """Slack reads mentions and links between < and >, and takes these three characters as HTML does."""
    whole = f"{title}\n{alert.text}".strip()
    return {
        "text": html.escape(whole, quote=False),
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }
