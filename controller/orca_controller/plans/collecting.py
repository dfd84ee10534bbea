"""Bringing the results that a host's mail names into the controller's repository, and keeping them there."""

import contextlib
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from orca_controller.hosts.session import Session
from orca_controller.plans.model import Plan
from orca_machine import packs, work_trees
from orca_machine.git import NO_HOOKS, Git
from orca_machine.transfer import Peer
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.v1.plans_pb2 import Mail

log = logging.getLogger(__name__)

# Every fetch reads every ref, so this many are folded into one commit that has them as parents.
_MOST_REFS = 32


class Collector:
    def __init__(self, repositories: Path, session: Session) -> None:
        self._repositories = repositories
        self._session = session
        self._unfolded: Counter[str] = Counter()

    async def collect(self, plan: Plan, mails: Sequence[Mail]) -> None:
        """In one transfer. A result that cannot be had turns its own mail into a failure, and no other."""
        session = self._session
        bare = packs.repository(self._repositories, plan.spec.code.project).given(NO_HOOKS)
        try:
            with session.calling():
                peer = Peer(session.host, session.channel, session.metadata, session.credit)
                await peer.fetch(bare, [mail.result for mail in mails], log.debug)
            updates = {
                f"update {plan.refs}/results/{mail.order} {packs.commit_id(mail.result.commit)}\n"
                for mail in mails
            }
            await bare("update-ref", "--stdin", stdin="".join(updates).encode())
        except FleetError as error:
            if error.code in (*NO_ANSWER, Code.NO_SPACE):
                raise
            for mail in mails:
                if len(mails) > 1:
                    await self.collect(plan, [mail])
                else:
                    mail.kind, mail.text = Mail.FAILED, f"its result could not be fetched: {error.message}"
            return
        self._unfolded[plan.key] += len(mails)
        if self._unfolded[plan.key] >= _MOST_REFS:
            del self._unfolded[plan.key]
            with contextlib.suppress(FleetError):  # the refs then stay, for the next time
                await _fold(bare, f"{plan.refs}/results")
            # Each fetch leaves a pack. This joins the small ones and drops no object; git has it from 2.32.
            await bare.attempt("repack", "-d", "-n", "--quiet", "--geometric=2")


async def _fold(bare: Git, refs: str) -> None:
    """The new ref is there before the old ones go, so two at once, or a crash, lose nothing."""
    listed = await bare("for-each-ref", "--count=1000", "--format=%(objectname) %(refname)", refs)
    if kept := {name: commit for commit, name in map(str.split, listed.splitlines())}:
        parents = list(kept.values())
        keeper = await work_trees.commit(bare, f"{parents[0]}^{{tree}}", parents, "Results")
        await bare("update-ref", f"{refs}/{keeper}", keeper)
        await bare("update-ref", "--stdin", stdin="".join(f"delete {name}\n" for name in kept).encode())
