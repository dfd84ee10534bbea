"""Putting the questions of OpenSSH's own client to the user, by way of SSH_ASKPASS."""

import asyncio
import contextlib
import os
import shlex
import sys
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from orca_controller.links.login import Login
from orca_machine.files import atomic
from orca_proto.names import printable, shown

_HELPER = """
import os, socket, sys
with socket.socket(socket.AF_UNIX) as connection:
    connection.connect(os.environ["ORCA_FLEET_ASKPASS"])
    connection.sendall(os.fsencode(os.environ.get("SSH_ASKPASS_PROMPT", "") + "\\n" + sys.argv[1]))
    connection.shutdown(socket.SHUT_WR)
    answer = connection.makefile("rb").read()
sys.stdout.buffer.write(answer)
sys.exit(not answer)
"""
NEW_KEY_QUESTION = "continue connecting"


def write_helper(path: Path) -> Path:
    command = shlex.join([sys.executable, "-I", "-S", "-c", _HELPER])
    atomic.write(path, os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'), mode=0o700)
    return path


async def _reply(login: Login, kind: str, question: str) -> str | None:
    """None abandons the login. Sending an empty password instead would count as a failed attempt."""
    if kind == "none":  # no question: a key wants to be touched
        login.tell(printable(question).strip())
        return ""
    about_key = NEW_KEY_QUESTION in question
    if about_key and login.any_new_key:
        return "yes"
    if question.startswith("Enter passphrase"):
        return await login.passphrase(question) or ""  # with none, ssh goes on to its next key
    return await login.answer(question, echo=about_key or kind == "confirm" or "(yes/no" in question)


@contextlib.asynccontextmanager
async def serving(
    helper: Path, runtime: Path, login: Login, give_up: Callable[[], object]
) -> AsyncIterator[dict[str, str]]:
    """Yields the environment variables that make ssh, and any ssh that it starts, ask us."""
    path = runtime / f"link-{os.urandom(4).hex()}.sock"
    replies: list[asyncio.Task[None]] = []

    async def reply(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            kind, _, question = shown(await reader.read()).partition("\n")
            answer = await _reply(login, kind, question)
            if answer is None:
                give_up()
            else:
                writer.write(f"{answer}\n".encode())
                await writer.drain()

    server = await asyncio.start_unix_server(
        lambda *ends: replies.append(asyncio.create_task(reply(*ends))), str(path)
    )
    try:
        # Before version 8.4, ssh asks only where it believes there is a display.
        yield {
            "SSH_ASKPASS": str(helper),
            "SSH_ASKPASS_REQUIRE": "force",
            "DISPLAY": os.environ.get("DISPLAY") or "none",
            "ORCA_FLEET_ASKPASS": str(path),
        }
    finally:
        server.close()
        path.unlink(missing_ok=True)
        for task in replies:
            task.cancel()
