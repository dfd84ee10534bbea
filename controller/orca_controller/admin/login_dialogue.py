"""Whoever asked for a change to a host, for as long as their call lasts."""

import asyncio
import os
from collections.abc import Awaitable, Callable

from orca_controller.links.login import Login
from orca_proto import fetch_env
from orca_proto.names import printable
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.host_admin_pb2 import HostProgress, HostRequest, LoginQuestion

_PROGRESS_SECONDS = 0.1
_NOTICE_LIMIT = 2000

# The answers that are waited for, by their question's id.
Awaited = dict[str, asyncio.Future[str | None]]


class LoginDialogue:
    def __init__(self, request: HostRequest, awaited: Awaited) -> None:
        self.login = Login(
            any_new_key=request.accept_new_host_key,
            fingerprint=request.accept_fingerprint,
            ask=self._ask if request.interactive else None,
            tell=self._tell,
            wake=True,
        )
        # The environment in which to fetch what a host needs.
        self.env = fetch_env.applied(request.fetch_env, os.environ)
        self._awaited = awaited
        self._latest = HostProgress()
        self._unsent: list[HostProgress] = []
        self._gone: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def progress(self, step: str, done: int, total: int) -> None:
        self._latest = HostProgress(step=step, done=done, total=total)

    async def follow(self, work: Awaitable[Listing], send: Callable[[HostProgress], Awaitable[None]]) -> None:
        working = asyncio.ensure_future(work)
        try:
            while not working.done():
                await asyncio.wait([working], timeout=_PROGRESS_SECONDS)
                while self._unsent:
                    await send(self._unsent.pop(0))
                await send(self._latest)
            await send(HostProgress(result=working.result()))
        finally:
            self._gone.set_result(None)
            working.cancel()

    def _tell(self, text: str) -> None:
        if text := printable(text[:_NOTICE_LIMIT]).strip():
            self._unsent.append(HostProgress(notice=text))

    async def _ask(self, text: str, echo: bool) -> str | None:
        question = LoginQuestion(id=os.urandom(8).hex(), text=text, echo=echo)
        answer = self._awaited[question.id] = asyncio.get_running_loop().create_future()
        self._unsent.append(HostProgress(question=question))
        try:
            await asyncio.wait([answer, self._gone], return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self._awaited[question.id]
        return answer.result() if answer.done() else None
