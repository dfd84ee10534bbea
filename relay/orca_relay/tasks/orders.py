"""An order as the relay holds and stores it."""

import time
from dataclasses import dataclass, field

from orca_machine.daemon.service import Changes
from orca_proto import request_ids, task_states
from orca_proto.v1.plans_pb2 import Mail, Order, PlanSpec
from orca_relay.store.store import Statement, Store, upsert


@dataclass(eq=False)
class Held:
    controller: str
    # Of its plan.
    key: str
    plan: PlanSpec
    order: Order
    # Queued orders that need this one.
    dependants: list["Held"] = field(default_factory=list)
    # The job of an attempt that an earlier relay began.
    adopted: str = ""
    changes: Changes = field(default_factory=Changes)

    @property
    def name(self) -> str:
        return f"{self.plan.name}.{self.order.task.id}"

    @property
    def job_name(self) -> str:
        return self.name if self.order.number == 1 else f"{self.name}.{self.order.number}"

    @property
    def job_id(self) -> str:
        """Of the attempt under way, so that a restarted relay finds that job and starts no other."""
        return self.order.task.job or request_ids.derive(self.order.id, str(self.order.number))

    @property
    def lanes(self) -> set[object]:
        """Orders that share one run one at a time."""
        order = self.order
        return {lane for lane in [order.lane and (self.key, order.lane), order.task.job] if lane}

    def move(self, state: task_states.State) -> None:
        self.order.state = task_states.move(self.order.state, state)

    def mail(self, kind: Mail.Kind.ValueType, text: str = "") -> Mail:
        order = self.order
        return Mail(
            order=order.id,
            kind=kind,
            at=time.time(),
            number=order.number,
            failures=order.failures,
            job=order.task.job or self.job_name,
            job_id=self.job_id,
            text=text[: task_states.SUMMARY_LIMIT],
        )

    def saved(self) -> Statement:
        return _row(self.controller, self.order, self.key)

    def ended(self) -> Statement:
        """Only what a later dependant, or a repeat of its hand-over, needs."""
        order = self.order
        kept = Order(id=order.id, state=order.state, summary=order.summary)
        kept.result.commit = order.result.commit
        return _row(self.controller, kept, None)


def tombstone(controller: str, order_id: str) -> Statement:
    return _row(controller, Order(id=order_id, state=task_states.CANCELLED), None)


def _row(controller: str, order: Order, key: str | None) -> Statement:
    stored = order.SerializeToString()
    return upsert("orders", id=order.id, controller=controller, plan=key, at=time.time(), record=stored)


async def unfinished(store: Store) -> int:
    """How many orders are queued or running, for any controller."""
    ((count,),) = await store.read("SELECT count(*) FROM orders WHERE plan IS NOT NULL")
    return int(count)
