"""Putting in the inbox what a sandbox has refused, for as long as a person might allow it."""

import shlex
from dataclasses import dataclass

from orca_controller.plans.model import MessageType
from orca_controller.plans.plan_store import PlanStore
from orca_controller.replicas.job_replicas import JobEntry, JobReplicas
from orca_proto import destinations

# For one sandbox. A job that tries name after name must not bury the other messages; `show` lists more.
_MOST_UNREAD = 10


def _is_destination(text: str) -> bool:
    """A host is not trusted, and this goes into a command for a person to run."""
    try:
        found = destinations.parse(text)
    except ValueError:
        return False
    return str(found) == text and not found.is_wildcard


@dataclass
class Refusals:
    replicas: JobReplicas
    plan_store: PlanStore

    async def run(self) -> None:
        for entry in self.replicas:
            self._update(entry)
        while True:
            await self.plan_store.commit()
            self._update(await self.replicas.refusals_changed.get())

    def _update(self, entry: JobEntry) -> None:
        record, store = entry.record, self.plan_store
        if not record.sandbox.id or record.shell or record.check_of or record.successor:
            return
        posted = {each.refused: each for each in store.inbox.values() if each.key == record.sandbox.id}
        is_spent = entry.removed or (record.task and entry.exited and not record.worktree.id)
        refused = [] if is_spent else list(filter(_is_destination, record.sandbox.refused))
        for name in posted.keys() - set(refused):
            store.acknowledge(posted[name])
        room = _MOST_UNREAD - sum(not each.acknowledged for each in posted.values())
        for name in [each for each in refused if each not in posted][: max(0, room)]:
            text = f"it tried to reach {name}, which its sandbox does not allow"
            command = f"orca-fleet allow {record.name} {shlex.quote(name)}"
            store.post_about_job(
                MessageType.REFUSED,
                record.name,
                entry.host.name,
                text,
                command,
                key=record.sandbox.id,
                refused=name,
            )
