"""Requests to GitHub through the user's `gh`, which has the token. We never see that."""

import asyncio
import email
import json
import os
import re
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from email.message import Message
from typing import Any

from orca_machine import programs
from orca_machine.forges import base
from orca_machine.forges.base import Limited
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable

# What gh exits with when it has no login.
_NO_LOGIN = 4
_QUIET = {"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1", "NO_COLOR": "1"}
# These would colour gh's output, or add to it.
_NOISY = ("CLICOLOR_FORCE", "GH_FORCE_TTY", "GH_DEBUG", "DEBUG")
# Without it, a recent gh refuses a log that has colours. An older one lacks it.
_ESCAPES = "--allow-escape-sequences"
_READ_BYTES = 256 << 10


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _NOISY} | _QUIET


async def knows(host: str) -> bool:
    """Whether gh has been set up for that host. It sends nothing, so no other server gets a token."""
    if os.environ.get("GH_HOST", "").lower() == host:
        return True
    finished = await programs.query(["gh", "config", "get", "user", "--host", host], _environment())
    return bool(finished and not finished.status and finished.output.strip())


def wait_seconds(headers: Message, now: float) -> float:
    """By GitHub's rule for a request that it has limited."""
    if (after := headers.get("retry-after", "")).isdecimal():
        return float(after)
    if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdecimal():
        return max(1.0, int(headers["x-ratelimit-reset"]) - now)
    return base.DEFAULT_WAIT_SECONDS


@dataclass(frozen=True)
class Gh:
    host: str

    async def query(
        self, text: str, variables: Mapping[str, object], *, excused: Collection[str] = ()
    ) -> Any:
        """The data of a GraphQL answer. An error of an `excused` type only leaves its field null."""
        request = json.dumps({"query": text, "variables": variables}).encode()
        argv = self._command("--include", "graphql", "--input", "-")
        try:
            async with asyncio.timeout(base.REQUEST_SECONDS):
                finished = await programs.run(argv, stdin=request, env=_environment())
        except TimeoutError:
            raise self._down(f"no answer within {base.REQUEST_SECONDS:g} s") from None
        except FileNotFoundError:
            hint = f"Install the GitHub CLI, and run `gh auth login --hostname {self.host}`."
            raise FleetError(Code.AUTH_FAILED, "gh is not installed", hint) from None
        if finished.status == _NO_LOGIN:
            raise self._signed_out()
        if not (parts := re.match(rb"(?s)HTTP/\S+ (\d+)[^\n]*\n(.*?)\r?\n\r?\n(.*)", finished.output)):
            raise self._down(finished.complaint)
        return self._data(int(parts[1]), email.message_from_bytes(parts[2]), parts[3], excused)

    async def download_end(self, path: str) -> bytes:
        """The end of what a REST path gives. Empty if it gives nothing, or takes too long."""
        end, usage = b"", await programs.query(["gh", "api", "--help"], _environment())
        flags = [_ESCAPES] if usage and _ESCAPES.encode() in usage.output else []
        try:
            async with (
                asyncio.timeout(base.LOG_SECONDS),
                programs.started(self._command(*flags, path), env=_environment()) as program,
            ):
                while data := await program.stdout.read(_READ_BYTES):
                    end = (end + data)[-base.LOG_BYTES :]
                return b"" if await program.wait() else end
        except TimeoutError:
            return b""

    def _command(self, *arguments: str) -> list[str]:
        return ["gh", "api", "--hostname", self.host, *arguments]

    def _data(self, status: int, headers: Message, body: bytes, excused: Collection[str]) -> Any:
        if status == 401:
            raise self._signed_out()
        if status >= 500:
            raise self._down(f"it answered {status}")
        try:
            answer = json.loads(body)
        except ValueError:
            answer = {"message": f"it answered {status}"}
        errors = [each for each in answer.get("errors") or () if each.get("type") not in excused]
        message = printable("; ".join(each["message"] for each in errors) or answer.get("message", ""))[:500]
        kinds = {each.get("type") for each in errors}
        if status == 429 or "RATE_LIMITED" in kinds or "rate limit" in message.lower():
            raise Limited(self.host, wait_seconds(headers, time.time()))
        if errors or status != 200:
            if kinds == {"NOT_FOUND"}:
                raise FleetError(
                    Code.NOT_FOUND, f"{self.host} does not have that, or hides it from you: {message}"
                )
            raise FleetError(
                Code.FAILED, f"{self.host} refused: {message}", "`gh auth status` says who you are there."
            )
        return answer["data"]

    def _signed_out(self) -> FleetError:
        hint = f"Run `gh auth login --hostname {self.host}`."
        return FleetError(Code.AUTH_FAILED, f"gh is not signed in to {self.host}", hint)

    def _down(self, why: str) -> FleetError:
        return FleetError(
            Code.UNREACHABLE, f"{self.host} is unreachable: {printable(why)}", "Try again later."
        )
