"""What the keys say to jobs and plans: answers, prompts, reviews and stops.

Each action shows what it is about to act on, and then acts on exactly that, even if the lists have changed.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from operator import methodcaller

from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.render import job_text
from orca_fleet.top import prompt_fields
from orca_fleet.top.asking import Asking
from orca_fleet.top.dialog import Dialog
from orca_fleet.top.fields import Area
from orca_fleet.top.form import TextForm, Values
from orca_fleet.top.operations import Operations
from orca_fleet.top.review import Review
from orca_fleet.views import rows


class Actions:
    def __init__(self, fleet: AsyncFleet, asking: Asking, operations: Operations) -> None:
        self._fleet, self._asking, self._operations = fleet, asking, operations

    async def answer(self, job: rows.JobRow) -> str | None:
        if not (asked := job.question):
            return f"{job.name} asks nothing now"
        title = f"{job.name} on {job.host} asks"
        text = "\n\n".join(filter(None, [asked.text, job_text.options(asked)]))

        async def send(allow: bool | None, words: str | None, request_id: str | None) -> str:
            await self._fleet.answer(
                job.id, allow=allow, text=words, question=asked.id, request_id=request_id
            )
            return f"Answered {job.name}"

        if asked.kind in ("question", "screen"):
            return await self._compose(asked.id, title, text, lambda words, key: send(None, words, key))
        numbers = {str(number): "" for number in range(1, min(len(asked.options), 9) + 1)}
        key = await self._asking.ask(Dialog(title, text, {"y": "allow once", "n": "deny", **numbers}))
        if not key:
            return None
        if key in numbers:
            return await send(None, key, None)
        return await send(key == "y", None, None)

    async def prompt(self, job: rows.JobRow) -> str | None:
        if not job.agent:
            return f"{job.name} is not an agent; Enter opens it"
        if not job.takes_prompts:
            return f"{job.name} is {job.verdict}"

        async def send(values: Values, request_id: str) -> str:
            text, files = values["Prompt"], prompt_fields.files(values)
            if files:
                call = methodcaller("prompt_or_keep", job.id, text, request_id, files)
                prompted, _ = await self._operations.run_in_child(f"Sending files to {job.name}", call)
            else:
                prompted = await self._fleet.prompt_or_keep(job.id, text, request_id)
            return rows.receipt(prompted[0])

        form = partial(prompt_fields.PromptForm, f"Prompt {job.name} on {job.host}", job.detail)
        return await self._asking.fill_in(f"prompt {job.id}", form, send)

    async def interrupt(self, job: rows.JobRow) -> str | None:
        if not await self._confirm("interrupt", job, "Its turn ends, and it keeps running."):
            return None
        await self._fleet.interrupt(job.id)
        return f"Interrupted {job.name}"

    async def stop(self, job: rows.JobRow) -> str | None:
        if not await self._confirm("stop", job, "Its processes end. Its work stays."):
            return None
        await self._fleet.stop(job.id)
        return f"Stopped {job.name}"

    async def decide(self, task: rows.TaskRow) -> str | None:
        dialog = Dialog(f"The gate of {task.name}", task.about, {"y": "approve", "r": "reject"})
        if not (key := await self._asking.ask(dialog)):
            return None
        if key == "y":
            await self._fleet.approve(task.name)
            return f"Approved {task.name}"
        await self._fleet.reject(task.name)
        return f"Rejected {task.name}"

    async def allow(self, job: str, host: str) -> str | None:
        text = "It can then send that host anything that it can read."
        if (
            await self._asking.ask(Dialog(f"Let {job} reach {host}?", text, {"y": "allow", "n": "leave it"}))
            != "y"
        ):
            return None
        await self._fleet.allow(job, host)
        return f"{job} may now reach {host}"

    async def reply(self, message: rows.MessageRow) -> str | None:
        async def send(text: str, request_id: str) -> str:
            await self._fleet.reply(message.id, text, request_id=request_id)
            return f"Replied to {message.task}"

        return await self._compose(f"message {message.id}", f"Reply to {message.task}", message.text, send)

    async def acknowledge(self, message: rows.MessageRow) -> str | None:
        if message.type == "question":
            return f"{message.task} waits for a reply, so its question stays"
        await self._fleet.acknowledge(message.id)
        return None

    async def review(self, job: rows.JobRow) -> str | None:
        if not job.work:
            return f"{job.name} has no worktree"
        if not job.agent:
            return f"{job.name} has no agent to take comments; 2 shows its diff"
        await self._asking.ask(Review(self._fleet, self._asking, job))
        return None

    async def _confirm(self, verb: str, job: rows.JobRow, text: str) -> bool:
        return await self._asking.confirm(f"{verb.capitalize()} {job.name} on {job.host}?", text, verb)

    async def _compose(
        self, subject: str, title: str, about: str, send: Callable[[str, str], Awaitable[str]]
    ) -> str | None:
        return await self._asking.fill_in(
            subject,
            lambda values: TextForm(title, about, Area(values.get(TextForm.LABEL, ""))),
            lambda values, request_id: send(values[TextForm.LABEL], request_id),
        )
