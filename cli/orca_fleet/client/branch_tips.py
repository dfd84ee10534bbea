"""Sending the tip of a plan's branch to the controller, which never opens the user's repository."""

import logging
from collections.abc import Sequence

from orca_fleet.client import checkouts
from orca_proto import rpc
from orca_proto.errors import FleetError
from orca_proto.v1.controller_pb2 import WatchedBranch

log = logging.getLogger(__name__)


async def refresh(channel: rpc.Channel, watched: Sequence[WatchedBranch]) -> None:
    """The call that the user asked for goes ahead whatever happens here."""
    try:
        checkout = await checkouts.find(None)
        for each in watched:
            if not checkout or each.project != checkout.project.id:
                continue
            tip = await checkout.git.commit_of(f"refs/heads/{each.branch}")
            if tip and tip != each.tip:
                from orca_machine.git.transfer import Peer
                from orca_proto.v1.plans_pb2 import BranchTip
                from orca_proto.v1.plans_pb2_grpc import PlansStub

                with rpc.calling("the controller"):
                    await Peer("the controller", channel).send(checkout.git, checkout.project, tip, log.debug)
                    await PlansStub(channel).NoteTip(BranchTip(plan=each.plan, commit=tip))
    except FleetError as error:
        log.debug("a plan's branch was not refreshed: %s", error)
