"""The client's side of a call that dials a host: consent to its key, the login's questions, and progress."""

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable
from typing import TypedDict

from orca_fleet.client.connection import Connection
from orca_proto.v1.host_admin_pb2 import HostProgress, HostRequest, LoginAnswer

# Is given the step, the bytes done and the bytes to do.
Progress = Callable[[str, int, int], None]


class LoginOptions(TypedDict, total=False):
    # True accepts whatever key an unknown host shows; a fingerprint accepts that key alone.
    accept_new_host_key: bool | str
    # Is given a login's question, and whether its answer may be shown. None gives the login up.
    ask: Callable[[str, bool], str | Awaitable[str | None] | None] | None
    progress: Progress | None
    request_id: str | None


def prepare(request: HostRequest, options: LoginOptions) -> None:
    consent = options.get("accept_new_host_key", False)
    request.accept_new_host_key = consent is True
    request.accept_fingerprint = consent if isinstance(consent, str) else ""
    request.ssh_agent = os.environ.get("SSH_AUTH_SOCK", "")
    request.interactive = bool(options.get("ask"))


async def handle(
    update: HostProgress,
    options: LoginOptions,
    connection: Connection,
    send_answer: Callable[[LoginAnswer], Awaitable[object]],
) -> None:
    if update.notice:
        connection.notice(update.notice)
    if update.HasField("question"):
        question, ask = update.question, options.get("ask")
        text = await asyncio.to_thread(ask, question.text, question.echo) if ask else None
        await send_answer(LoginAnswer(id=question.id, text=await text if inspect.isawaitable(text) else text))
    if update.step and (progress := options.get("progress")):
        progress(update.step, update.done, update.total)
    connection.notices(update.result.notices)
