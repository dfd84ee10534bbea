"""One attempt to log in, and the questions that it asks the user. Their answers are never stored."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field

from orca_controller.links.ssh_agent import AgentKeys
from orca_machine import clock
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable

# Takes a question and whether its answer may be shown. None means that the user has gone.
Ask = Callable[[str, bool], Awaitable[str | None]]

# For a handshake, not counting the time that the user takes to answer.
HANDSHAKE_SECONDS = 30.0
# Bounds the length of a server's question.
_QUESTION_LIMIT = 4000


class InteractionNeeded(FleetError):
    """The login asked a question, and nobody was there to answer it."""


class NeedsOpenSsh(FleetError):
    """OpenSSH's own client can do what asyncssh could not, for the reason `because`."""

    def __init__(self, error: FleetError, because: str) -> None:
        super().__init__(error.code, error.message, error.hint)
        self.because = because


@dataclass
class Login:
    # What the user has allowed for a host that is not in known_hosts.
    any_new_key: bool = False
    fingerprint: str = ""
    ask: Ask | None = None
    tell: Callable[[str], None] = lambda _: None
    # A command needs the host, so a stopped WSL distribution may be started.
    wake: bool = False
    questions: int = 0
    # The last question that nobody answered.
    unanswered: str = ""
    # Nobody gave the passphrase of some key.
    key_stayed_locked: bool = False
    # The keys that ssh-agent held when the dial began.
    agent: AgentKeys | None = None
    began: float = field(default_factory=clock.now)
    _deadlines: list[asyncio.Timeout] = field(default_factory=list)

    async def answer(self, question: str, *, echo: bool = False) -> str | None:
        question = printable(question)[-_QUESTION_LIMIT:]
        self.questions += 1
        self._reschedule(None)
        try:
            answer = await self.ask(question, echo) if self.ask else None
        finally:
            self._reschedule(asyncio.get_running_loop().time() + HANDSHAKE_SECONDS)
        if answer is None:
            self.unanswered = " ".join(question.split())
        return answer

    async def passphrase(self, question: str) -> str | None:
        answer = await self.answer(question)
        self.key_stayed_locked |= answer is None
        return answer

    @contextlib.asynccontextmanager
    async def time_limit(self) -> AsyncIterator[None]:
        """A time limit that stands still while the user is being asked."""
        async with asyncio.timeout(HANDSHAKE_SECONDS) as deadline:
            self._deadlines.append(deadline)
            try:
                yield
            finally:
                self._deadlines.remove(deadline)

    def interaction_needed(self) -> FleetError:
        agent = ", or load the key with ssh-add" if self.key_stayed_locked else ""
        return InteractionNeeded(
            Code.AUTH_FAILED,
            f"the login needs authentication by a person, and asks: {self.unanswered}",
            f"Run the command in a terminal{agent}.",
        )

    def _reschedule(self, when: float | None) -> None:
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(when)
