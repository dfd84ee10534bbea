"""The exchange with a user who is logging in to a host: progress, notices, and prompts for passwords."""

import asyncio
import os
from collections.abc import Awaitable, Callable

from orca_controller.hosts.dialer import Dialer
from orca_controller.links.base import HostLink
from orca_controller.links.login import Login
from orca_proto import fetch_env
from orca_proto.names import printable
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.host_admin_pb2 import HostProgress, HostRequest, LoginAnswer, LoginQuestion
from orca_proto.v1.hosts_pb2 import HostSettings

SendProgress = Callable[[HostProgress], Awaitable[None]]
# The answers that are waited for, by their question's id.
_OpenQuestions = dict[str, asyncio.Future[str | None]]

_PROGRESS_SECONDS = 0.1
_NOTICE_LIMIT = 2000


class LoginDialogue:
    """Lasts as long as the user's call."""

    def __init__(self, request: HostRequest, dialer: Dialer, questions: _OpenQuestions) -> None:
        self.request = request
        # The environment in which to fetch what a host needs.
        self.env = fetch_env.applied(request.fetch_env, os.environ)
        self._login = Login(
            any_new_key=request.accept_new_host_key,
            fingerprint=request.accept_fingerprint,
            ask=self._ask if request.interactive else None,
            tell=self._tell,
            wake=True,
        )
        self._dialer = dialer
        self._questions = questions
        self._latest = HostProgress()
        self._unsent: list[HostProgress] = []
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def progress(self, step: str, done: int, total: int) -> None:
        self._latest = HostProgress(step=step, done=done, total=total)

    async def log_in(self, name: str, settings: HostSettings) -> HostLink:
        """Opens a second link, as the host's own carries keystrokes and may have no SSH session to spare."""
        self.progress("Connecting", 0, 0)
        return await self._dialer.dial_with_fallback(name, settings, self._login)

    async def confirm(self, question: str) -> bool:
        """False if there is nobody to ask."""
        answer = await self._ask(f"{question} [y/N] ", echo=True) if self.request.interactive else None
        return (answer or "").strip().lower() in ("y", "yes")

    async def run(self, work: Awaitable[Listing], send: SendProgress) -> None:
        """Sends the user progress and questions while `work` runs, and then its result."""
        working = asyncio.ensure_future(work)
        try:
            while not working.done():
                await asyncio.wait([working], timeout=_PROGRESS_SECONDS)
                while self._unsent:
                    await send(self._unsent.pop(0))
                await send(self._latest)
            await send(HostProgress(result=working.result()))
        finally:
            self._ended.set_result(None)
            working.cancel()

    def _tell(self, text: str) -> None:
        if text := printable(text[:_NOTICE_LIMIT]).strip():
            self._unsent.append(HostProgress(notice=text))

    async def _ask(self, text: str, echo: bool) -> str | None:
        question = LoginQuestion(id=os.urandom(8).hex(), text=text, echo=echo)
        answer = self._questions[question.id] = asyncio.get_running_loop().create_future()
        self._unsent.append(HostProgress(question=question))
        try:
            await asyncio.wait([answer, self._ended], return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self._questions[question.id]
        return answer.result() if answer.done() else None


class LoginDialogues:
    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self._questions: _OpenQuestions = {}

    def open(self, request: HostRequest) -> LoginDialogue:
        self._dialer.ssh_agent = request.ssh_agent or self._dialer.ssh_agent
        return LoginDialogue(request, self._dialer, self._questions)

    def answer(self, answer: LoginAnswer) -> None:
        """An answer that comes too late is dropped: the call that asked reports how the login ended."""
        if (waiting := self._questions.get(answer.id)) and not waiting.done():
            waiting.set_result(answer.text if answer.HasField("text") else None)
