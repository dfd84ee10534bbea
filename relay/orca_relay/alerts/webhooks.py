"""Builds the HTTP request that delivers an alert to a webhook. There is no IO here."""

import base64
import html
import re
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

import msgspec

from orca_proto import VERSION
from orca_proto.v1.alerts_pb2 import AlertRule
from orca_relay.alerts.triggers import Alert

_URGENT = ("waiting", "blocked", "task-failed", "question", "gate", "held", "host-lost")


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
    parameters: dict[str, str] = {}
    match rule.format:
        case "ntfy":
            # These go in the query, which unlike a header takes any text.
            priority = "high" if alert.event in _URGENT else "default"
            parameters = {"title": title, "tags": alert.event, "priority": priority}
            if alert.url:
                parameters["click"] = alert.url
            body = (alert.text or alert.title).encode()
            headers["Content-Type"] = "text/plain; charset=utf-8"
        case "slack":
            body = msgspec.json.encode(_slack(title, alert))
        case "discord":
            # Without it, Discord answers with success for a message that it then fails to save.
            parameters = {"wait": "true"}
            url = url._replace(path=url.path.removesuffix("/slack"))
            body = msgspec.json.encode(_discord(title, alert))
        case _:
            body = msgspec.json.encode(alert)
    added = urlencode({name: value for name, value in parameters.items() if name not in parse_qs(url.query)})
    query = "&".join(filter(None, [url.query, added]))
    address = url._replace(netloc=server, query=query, fragment="").geturl()
    return Post(address, headers | dict(rule.headers), body.decode())


def _slack(title: str, alert: Alert) -> dict[str, object]:
    """Slack reads mentions and links between < and >, and takes these three characters as HTML does."""
    whole = f"{title}\n{alert.text}".strip()
    link = f"\n<{html.escape(alert.url, quote=False)}>" if alert.url else ""
    return {
        "text": html.escape(whole, quote=False) + link,
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _discord(title: str, alert: Alert) -> dict[str, object]:
    """Discord always reads Markdown, except in a code block. It takes 2,000 characters."""
    content = re.sub(r"[_*~`|]", r"\\\g<0>", title)
    if alert.text:
        unfenced = re.sub("``(?=`)", "``\N{ZERO WIDTH SPACE}", alert.text)
        content += f"\n```\n{unfenced}\n```"
    if alert.url:
        content += f"\n<{alert.url}>"  # the brackets keep Discord from fetching a preview
    return {"content": content, "allowed_mentions": {"parse": []}}
