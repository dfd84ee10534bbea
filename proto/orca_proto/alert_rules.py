"""What makes a rule for alerts valid, and how one is shown."""

import re
from urllib.parse import urlsplit

from orca_proto import rpc
from orca_proto.alert_events import EVENTS
from orca_proto.errors import Code, FleetError
from orca_proto.v1.alerts_pb2 import AlertRule

FORMATS = ("json", "ntfy", "slack", "discord")
_SERVERS = {
    "ntfy": r"ntfy\..*",
    "slack": r"hooks\.slack(-gov)?\.com",
    "discord": r"(ptb\.|canary\.)?discord(app)?\.com",
}
# Every host is sent every rule on each connection.
MOST_RULES = 100
_RULE_BYTES = 16 << 10
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_FRAMING_HEADERS = ("content-length", "transfer-encoding")


def completed(given: AlertRule) -> AlertRule:
    """Checks a rule, and adds its defaults and its id. No error quotes a URL or a header's secret value."""
    if unknown := set(given.events) - set(EVENTS):
        raise _bad(f"there is no event {min(unknown)[:50]!r}", f"There are {', '.join(EVENTS)}.")
    if given.ByteSize() > _RULE_BYTES:
        raise _bad(f"a rule takes at most {_RULE_BYTES >> 10} KiB", "Put a long command in a script.")
    rule = AlertRule(
        hosts=sorted(set(given.hosts)), events=[each for each in EVENTS if each in (given.events or EVENTS)]
    )
    rule.selective = not given.events
    if given.HasField("webhook"):
        rule.webhook, rule.format = given.webhook, _format(_server(given.webhook), given.format)
        for name, value in given.headers.items():
            _check_header(name, value)
            rule.headers[name.title()] = value
    elif not given.command.strip() or "\0" in given.command:
        raise _bad("the command is empty, or holds a NUL byte")
    elif given.format or given.headers:
        raise _bad("a format and headers are for a webhook", "A command always gets JSON on stdin.")
    else:
        rule.command = given.command
    rule.id = rpc.digest(rule)[:8]
    return rule


def without_secrets(rule: AlertRule) -> AlertRule:
    """For ntfy, Slack and Discord, whoever knows the path can post."""
    shown = AlertRule()
    shown.CopyFrom(rule)
    if rule.HasField("webhook"):
        url = urlsplit(rule.webhook)
        more = "/..." if url.path.strip("/") or url.query else ""
        shown.webhook = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{more}"
        shown.headers.update(dict.fromkeys(rule.headers, ""))
    return shown


def _server(webhook: str) -> str:
    if not re.fullmatch(r"[!-~]*", webhook):
        raise _bad("the webhook's URL holds a space, or a character outside ASCII", "Percent-encode it.")
    try:
        url = urlsplit(webhook)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url.hostname
    except ValueError:
        raise _bad("the webhook's URL has a bad address or port") from None
    raise _bad("the webhook is not an http or https URL", "Write it as https://SERVER/PATH.")


def _format(server: str, wanted: str) -> str:
    if wanted not in ("", *FORMATS):
        raise _bad(f"there is no format {wanted[:50]!r}", f"There are {', '.join(FORMATS)}.")
    fitting = (name for name, pattern in _SERVERS.items() if re.fullmatch(pattern, server))
    return wanted or next(fitting, "json")


def _check_header(name: str, value: str) -> None:
    if not _HEADER_NAME.fullmatch(name):
        raise _bad("a header's name is empty, or holds a space or a separator", "Write it as 'Name: value'.")
    if name.lower() in _FRAMING_HEADERS:
        raise _bad(f"the header {name} is set by orca-fleet itself", "Leave it out.")
    if not re.fullmatch(r"[ -~]*", value):
        raise _bad(f"the value of the header {name} is not one line of ASCII")


def _bad(message: str, hint: str = "") -> FleetError:
    return FleetError(Code.BAD_INPUT, message, hint)
