"""One try at delivering one alert."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from orca_machine import programs
from orca_machine.daemon import lifecycle, service
from orca_proto.names import shown
from orca_proto.v1.alerts_pb2 import AlertRule
from orca_relay.alerts import webhooks
from orca_relay.alerts.triggers import Alert, plain

# A rule's alerts go one at a time, so one that hangs holds up the others.
TRY_SECONDS = 20.0
_KEPT_BYTES = 2000
# How long a command's output is still read after its exit. What it left running may keep the pipe open.
_DRAIN_SECONDS = 0.2


class Failure(msgspec.Struct):
    reason: str
    # Retrying would not help.
    final: bool = False
    # The shortest pause that the server asks for.
    wait: float = 0.0


async def deliver(rule: AlertRule, alert: Alert, env: Mapping[str, str]) -> Failure | None:
    if rule.HasField("webhook"):
        what, argv = "the webhook", lifecycle.python_command("orca_relay.alerts")
        data = msgspec.json.encode(webhooks.post(rule, alert))
    else:
        what, argv, data = "the command", ["/bin/sh", "-c", rule.command], msgspec.json.encode(alert)
    try:
        async with asyncio.timeout(TRY_SECONDS):
            done = await _run(argv, data + b"\n", env)
    except TimeoutError:
        return Failure(f"{what} took more than {TRY_SECONDS:g} s")
    except OSError as error:
        return Failure(f"{what} could not be started: {error.strerror}")
    if done.status:
        last_line = plain(shown(done.errors)).rpartition("\n")[2]
        return Failure(f"{what} failed with status {done.status}: {last_line}".removesuffix(": "))
    if rule.HasField("webhook") and done.output:
        return msgspec.json.decode(done.output, type=Failure)
    return None


async def _run(argv: Sequence[str], data: bytes, env: Mapping[str, str]) -> programs.Finished:
    output, errors = bytearray(), bytearray()

    async def keep_tail(pipe: asyncio.StreamReader, tail: bytearray) -> None:
        while piece := await pipe.read(1 << 16):
            tail[:] = (tail + piece)[-_KEPT_BYTES:]

    async def read() -> None:
        await asyncio.gather(keep_tail(program.stdout, output), keep_tail(program.stderr, errors))
        await program.wait()

    async def wait_for_exit() -> None:
        await program.wait()
        await asyncio.sleep(_DRAIN_SECONDS)

    async with programs.fed(argv, data, env=env, cwd=Path.home(), start_new_session=True) as program:
        try:
            await service.race(read(), wait_for_exit())
        finally:
            if program.process.poll() is None:
                os.killpg(program.process.pid, signal.SIGKILL)
    return programs.Finished(program.process.returncode, bytes(output), bytes(errors))
