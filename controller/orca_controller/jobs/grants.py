"""What each job may do. It is stored here before the job starts, so no host can claim more."""

from collections.abc import Callable

from orca_controller.store import tables
from orca_controller.store.store import Statement, Store, upsert
from orca_proto.errors import Code, FleetError
from orca_proto.v1.model_pb2 import Intent
from orca_proto.v1.plans_pb2 import Grant

# Jobs and tasks. Enough for a fan-out or two, and too few for a runaway loop to do much harm.
DEFAULT_BUDGET = 20


class Grants:
    def __init__(self, store: Store) -> None:
        self.by_job: dict[str, Grant] = {}
        self._store = store
        # The requests that have been made only once, so that a refusal proves that they started nothing.
        self._refundable: set[str] = set()

    async def load(self) -> None:
        self.by_job = {
            row.job: Grant.FromString(row.record) for row in await self._store.read(tables.grants.select())
        }

    async def give(self, host: str, job_id: str, intent: Intent) -> None:
        if intent.HasField("control") and job_id not in self.by_job:
            control = intent.control
            grant = Grant(
                host=host,
                hosts=control.hosts or [host],
                budget=control.budget or DEFAULT_BUDGET,
                parent=intent.parent,
                sandbox=intent.sandbox if intent.HasField("sandbox") else None,
                rows=control.rows,
            )
            await self._store.write(*self._statements(job_id, grant))
            self.by_job[job_id] = grant

    def lineage(self, job_id: str) -> list[str]:
        """The job, and each ancestor that its grant derives from."""
        return [job_id, *self.lineage(self.by_job[job_id].parent)] if job_id in self.by_job else []

    async def spend(self, job_id: str, request_id: str, count: int) -> None:
        """A child's starts count against every budget above it too."""
        payers = {each: self.by_job[each] for each in self.lineage(job_id)}
        for grant in payers.values():
            left = grant.budget - sum(spent for key, spent in grant.spent.items() if key != request_id)
            if count > left:
                raise FleetError(
                    Code.NOT_ALLOWED,
                    f"this job may start {left} more of its {grant.budget} jobs and tasks, and not {count}",
                    "A person sets that with `run --control-budget`.",
                )
        if request_id in self.by_job[job_id].spent:
            self._refundable.discard(request_id)
        else:
            self._refundable.add(request_id)
        for grant in payers.values():
            grant.spent[request_id] = max(count, grant.spent[request_id])
        await self._store.write(
            *(each for key, grant in payers.items() for each in self._statements(key, grant))
        )

    def refund(self, job_id: str, request_id: str) -> None:
        """For a call that was refused as a whole. Another call under the same id may have started jobs."""
        if request_id not in self._refundable:
            return
        self._refundable.remove(request_id)
        for payer in self.lineage(job_id):
            self.by_job[payer].spent.pop(request_id, None)
            self._store.write_soon(*self._statements(payer, self.by_job[payer]))

    def tidy(self, runs: Callable[[str, str], bool]) -> None:
        """A grant stays while its job runs, or one above or below it: they share its budget and its jobs."""
        running = {job for job, grant in self.by_job.items() if runs(grant.host, job)}
        above = {each for job in running for each in self.lineage(job)}
        unused = [job for job in self.by_job if job not in above and running.isdisjoint(self.lineage(job))]
        for job in unused:
            self._refundable.difference_update(self.by_job.pop(job).spent)
            self._store.write_soon(tables.grants.delete().where(tables.grants.c.job == job))

    @staticmethod
    def _statements(job_id: str, grant: Grant) -> list[Statement]:
        return upsert(tables.grants, job=job_id, record=grant.SerializeToString())
