"""The methods of an operator. Those that return text say how it went."""

from collections.abc import Sequence

from orca_fleet.views import rows
from orca_fleet.web.methods.base import Call, Number, method
from orca_fleet.web.methods.uploads import Uploaded


@method
async def answer(
    call: Call[None], job: str, question: str, allow: bool | None = None, text: str | None = None
) -> None:
    await call.fleet.answer(job, allow=allow, text=text, question=question, request_id=call.request_id)


@method
async def prompt(call: Call[None], job: str, text: str, files: Sequence[Uploaded] = ()) -> str:
    kept = [each.attachment() for each in files]
    return rows.receipt((await call.fleet.prompt_or_keep(job, text, call.request_id, uploaded=kept))[0])


@method
async def cancel_prompt(call: Call[None], job: str, prompt: str) -> None:
    await call.fleet.cancel_prompt(job, prompt, request_id=call.request_id)


@method
async def retry_prompt(call: Call[None], job: str, prompt: str) -> str:
    return rows.receipt(await call.fleet.retry_prompt(job, prompt, request_id=call.request_id))


@method
async def interrupt(call: Call[None], job: str) -> None:
    await call.fleet.interrupt(job, request_id=call.request_id)


@method
async def approve(call: Call[None], task: str) -> None:
    await call.fleet.approve(task, request_id=call.request_id)


@method
async def reject(call: Call[None], task: str) -> None:
    await call.fleet.reject(task, request_id=call.request_id)


@method
async def reply(call: Call[None], message: Number, text: str) -> None:
    await call.fleet.reply(message, text, request_id=call.request_id)


@method
async def acknowledge(call: Call[None], message: Number) -> None:
    await call.fleet.acknowledge(message)


@method
async def use_account(call: Call[None], name: str, agent: str, host: str) -> None:
    await call.fleet.use_account(name, agent=agent, host=host, request_id=call.request_id)


@method
async def remove_account(call: Call[None], name: str, agent: str, host: str) -> None:
    await call.fleet.remove_account(name, agent=agent, host=host, request_id=call.request_id)
