"""One writer for each conversation. These are all the rules, and there is no IO here.

- The fence is a fencing token. It advances only by `reserve`, `begin_handoff` and `end_handoff`, which first
  compare it or the handoff's id, and by `died`, which needs evidence. Silence changes nothing.
- A handoff keeps the lease reserved past its owner's death, until its outcome is recorded.
- Once the new owner may have started, only its host's answer or the user can free the lease again.
"""

import os
from enum import StrEnum
from pathlib import Path

import msgspec
from msgspec.structs import replace

from orca_proto.errors import Code, FleetError
from orca_proto.names import retired
from orca_proto.v1 import agents_pb2 as wire
from orca_proto.v1.agents_pb2 import HANDOFF_MANUAL_RECOVERY as MANUAL
from orca_proto.v1.agents_pb2 import HANDOFF_NEW_OWNER_PROVING as PROVING
from orca_proto.v1.agents_pb2 import HANDOFF_OLD_OWNER_STOPPED as STOPPED
from orca_proto.v1.agents_pb2 import HANDOFF_PREPARING as PREPARING
from orca_proto.v1.agents_pb2 import HANDOFF_RECOVERING as RECOVERING
from orca_proto.v1.agents_pb2 import LEASE_CONFLICTED as CONFLICTED
from orca_proto.v1.agents_pb2 import LEASE_LIVE as LIVE
from orca_proto.v1.agents_pb2 import LEASE_RELEASED as RELEASED
from orca_proto.v1.agents_pb2 import LEASE_RESERVED as RESERVED

_STATES: dict[int, set[int]] = {
    RELEASED: {RESERVED},
    RESERVED: {LIVE, CONFLICTED, RELEASED},
    LIVE: {CONFLICTED, RESERVED, RELEASED},
    CONFLICTED: {LIVE, RESERVED, RELEASED},
}
_STAGES: dict[int, set[int]] = {
    PREPARING: {STOPPED},
    STOPPED: {PROVING},
    PROVING: {RECOVERING, MANUAL},
    RECOVERING: {MANUAL},
    MANUAL: {RECOVERING},
}
# Every replica holds the chain, so it is capped. The first handle always stays.
_MOST_HANDLES = 20


class How(StrEnum):
    """How a job came by its conversation."""

    STARTED = "started"
    RESUMED = "resumed"
    FORKED = "forked"
    MOVED = "moved"
    # The user went to another conversation from inside the agent.
    SWITCHED = "switched"


class Handle(msgspec.Struct, frozen=True):
    """One entry in the chain of conversations and jobs that led to a lease."""

    conversation: str
    how: str
    job: str
    at: float


class Owner(msgspec.Struct, frozen=True):
    job: str = ""
    token_hash: str = ""
    pid: int = 0
    # The process's start time, in the kernel's ticks.
    start: int = 0


class Handoff(msgspec.Struct, frozen=True):
    id: str
    stage: int
    controller: str
    target: str
    relay: str
    # What an undo has to bring back.
    was_running: bool = False
    in_turn: bool = False
    # The commit that took its worktree's work to the target, if any.
    commit: str = ""


class Lease(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    agent: str = ""
    account: str = ""
    folder: bytes = b""
    # The id of the sandbox whose home has the conversation.
    sandbox: str = ""
    state: int = RELEASED
    fence: int = 0
    owner: Owner = Owner()
    # The evidence that the owner has ended, once it has.
    death: str = ""
    conflict: str = ""

    # The last job that started with it, the one before, and the name that passes between them.
    job: str = ""
    previous: str = ""
    name: str = ""
    name_is_lent: bool = False

    conversation: str = ""
    how: How = How.STARTED
    # The owner has said which conversation it is in.
    proven: bool = False
    # The owner reported a different conversation from the one that it was given.
    wrong_conversation: bool = msgspec.field(default=False, name="astray")
    # A turn has begun in it, so the agent has a file of it.
    used: bool = False
    # What a fork branches from.
    parent: str = ""
    # The parent's cost, where the agent counts on from that.
    inherited: float = 0.0
    chain: tuple[Handle, ...] = ()

    handoff: Handoff | None = None
    # The handoff that took its job away, and whether the conversation had to stay behind.
    moved: Handoff | None = None
    stays: bool = False
    # Its files and worktree have yet to be cleaned up after a move.
    needs_cleanup: bool = msgspec.field(default=False, name="untidy")
    # On a move's target: its owner has yet to be accepted.
    arriving: bool = False
    # It was made by a move to this host, whose source may ask at any later time how that ended.
    from_move: bool = False

    @property
    def jobs(self) -> set[str]:
        """The ids of the jobs by which it can be looked up."""
        last = self.chain[-1].job if self.chain else ""
        return {self.job, self.owner.job, self.previous, last} - {""}

    @property
    def path(self) -> Path:
        return Path(os.fsdecode(self.folder))

    @property
    def has_writer(self) -> bool:
        return self.state != RELEASED and not self.death

    @property
    def own_handles(self) -> tuple[Handle, ...]:
        """The chain, without the handles of the conversation that it was forked from."""
        forks = (index for index, each in enumerate(self.chain) if each.how == How.FORKED)
        has_branched = self.conversation or not self.parent
        return self.chain[max(forks, default=0) :] if has_branched else ()

    @property
    def is_in_doubt(self) -> bool:
        return self.handoff is not None and self.handoff.stage >= PROVING


def _to(lease: Lease, state: int, **changes: object) -> Lease:
    if state != lease.state and state not in _STATES[lease.state]:
        raise ValueError(f"a lease cannot go from {lease.state} to {state}")
    return replace(lease, state=state, **changes)


def _chained(lease: Lease, conversation: str, how: str, job: str, at: float) -> tuple[Handle, ...]:
    chain = (*lease.chain, Handle(conversation, how, job, at))
    if len(chain) > _MOST_HANDLES:
        return (chain[0], *chain[1 - _MOST_HANDLES :])
    return chain


def _conflict(lease: Lease) -> FleetError:
    return FleetError(
        Code.CONFLICT,
        f"something else has taken the conversation of {lease.name} meanwhile",
        f"`orca-fleet show {lease.name}` says where it stands.",
    )


def how_of(resumption: wire.Resumption, continued: How) -> How:
    """`continued` is the answer for a job that goes on with the same conversation."""
    if resumption.fork:
        return How.FORKED
    return continued if resumption.conversation else How.STARTED


def check_here(lease: Lease) -> None:
    if lease.moved and not lease.stays:
        host = lease.moved.target
        hint = f"`orca-fleet ps --host {host}` has it."
        raise FleetError(Code.CONFLICT, f"the conversation of {lease.name} has moved to {host}", hint)


def check_free(lease: Lease) -> None:
    check_here(lease)
    if lease.has_writer:
        raise FleetError(
            Code.JOB_RUNNING,
            f"{lease.name} has the conversation, and is not known to have exited",
            f"`orca-fleet stop {lease.name}` frees it, and --fork branches from it.",
        )
    if lease.handoff and lease.is_in_doubt:
        host = lease.handoff.target
        raise FleetError(
            Code.CONFLICT,
            f"{lease.name} was being moved to {host}, and may be running there",
            f"That is settled once {host} answers. If it cannot, `orca-fleet resume --force {lease.job}`.",
        )


def reserve(lease: Lease, fence: int, job: str, how: How, *, lends_name: bool = False) -> Lease:
    if fence != lease.fence:
        raise _conflict(lease)
    check_free(lease)
    if lease.moved:  # its name went with the job
        lease = replace(lease, name=retired(lease.name, lease.job))
    fresh = replace(
        lease,
        owner=Owner(job),
        death="",
        conflict="",
        proven=False,
        wrong_conversation=False,
        handoff=None,
        moved=None,
    )
    return _to(fresh, RESERVED, fence=fence + 1, how=how, name_is_lent=lends_name)


def started(lease: Lease, owner: Owner, name: str, at: float) -> Lease:
    """Its owner has a process, and takes the place of the job before."""
    if lease.job != owner.job:
        known = lease.conversation and lease.how in (How.RESUMED, How.MOVED)
        chain = _chained(lease, lease.conversation, lease.how, owner.job, at) if known else lease.chain
        lease = replace(lease, previous=lease.job, job=owner.job, name=name, name_is_lent=False, chain=chain)
    return _to(lease, LIVE if lease.state == RESERVED else lease.state, owner=owner)


def reported(lease: Lease, conversation: str, *, used: bool, at: float) -> Lease:
    """The owner has reported which conversation it is in, or none so far."""
    if lease.wrong_conversation:
        return lease
    if not conversation:
        return replace(lease, used=lease.used or used)
    given = lease.conversation if lease.how in (How.RESUMED, How.MOVED) else ""
    if not lease.proven and (conversation == lease.parent or given not in ("", conversation)):
        wanted = f"resume {given}" if given else f"branch from {lease.parent}"
        conflict = f"it was to {wanted}, and came back with {conversation}"
        return _to(lease, CONFLICTED, conflict=conflict, wrong_conversation=True)
    if conversation == lease.conversation:
        return replace(lease, proven=True, used=lease.used or used)
    how = How.SWITCHED if lease.proven else lease.how
    chain = _chained(lease, conversation, how, lease.owner.job, at)
    return replace(lease, conversation=conversation, chain=chain, proven=True, used=used and not lease.proven)


def contested(lease: Lease, rival: str) -> Lease:
    """`rival` is another job that is in the same conversation, if there is one."""
    if lease.wrong_conversation or lease.state == RESERVED:
        return lease
    if rival:
        return _to(lease, CONFLICTED, conflict=f"{rival} is in the same conversation")
    return _to(lease, LIVE, conflict="")


def died(lease: Lease, evidence: str) -> Lease:
    lent = lease.name_is_lent and lease.is_in_doubt
    state = RESERVED if lease.handoff else RELEASED
    return _to(lease, state, fence=lease.fence + 1, death=evidence, name_is_lent=lent)


def begin_handoff(lease: Lease, fence: int, handoff: Handoff) -> Lease:
    check_here(lease)
    if fence != lease.fence or lease.handoff or lease.state == RESERVED:
        raise _conflict(lease)
    if lease.state == CONFLICTED:
        raise FleetError(Code.CONFLICT, f"{lease.name} cannot move: {lease.conflict}", "Stop one of the two.")
    return _to(lease, LIVE if lease.has_writer else RESERVED, fence=fence + 1, handoff=handoff)


def handoff_of(lease: Lease, handoff_id: str) -> Handoff:
    if not lease.handoff or lease.handoff.id != handoff_id:
        raise _conflict(lease)
    return lease.handoff


def advance(lease: Lease, handoff_id: str, stage: int, commit: str = "") -> Lease:
    handoff = handoff_of(lease, handoff_id)
    if (stage != handoff.stage and stage not in _STAGES[handoff.stage]) or lease.has_writer:
        raise _conflict(lease)
    return replace(
        lease,
        handoff=replace(handoff, stage=stage, commit=handoff.commit or commit),
        name_is_lent=stage in (PROVING, RECOVERING),
    )


def stopping(lease: Lease, handoff_id: str, *, in_turn: bool) -> Lease:
    return replace(lease, handoff=replace(handoff_of(lease, handoff_id), in_turn=in_turn))


def end_handoff(lease: Lease, handoff_id: str, *, moved: bool, stays: bool = False) -> Lease:
    handoff = handoff_of(lease, handoff_id)
    if moved and not lease.is_in_doubt:
        raise _conflict(lease)
    state = lease.state if lease.has_writer else RELEASED
    ended = replace(lease, handoff=None, moved=handoff if moved else None, name_is_lent=moved, stays=stays)
    return _to(ended, state, fence=lease.fence + 1, needs_cleanup=moved)


def is_busy(lease: Lease) -> bool:
    """Whether it has to stay even with no job: somebody may write to the conversation, or a move is open."""
    return lease.has_writer or lease.handoff is not None or lease.needs_cleanup or lease.arriving


def tombstone(lease: Lease) -> Lease | None:
    """What is kept once its jobs have gone: only for a move, so that its source can ask how it ended."""
    if lease.from_move or not lease.name:
        return Lease(id=lease.id, job=lease.job, fence=lease.fence)
    return None


def view(lease: Lease) -> wire.LeaseView:
    shown = wire.LeaseView(
        state=wire.LeaseState.ValueType(lease.state),
        fence=lease.fence,
        evidence=f"it has moved to {lease.moved.target}" if lease.moved else lease.conflict or lease.death,
        chain=[wire.Handle(**msgspec.structs.asdict(each)) for each in lease.chain],
    )
    if lease.handoff:
        names = ("id", "stage", "controller", "target", "relay")
        shown.handoff.CopyFrom(wire.Handoff(**{name: getattr(lease.handoff, name) for name in names}))
    return shown
