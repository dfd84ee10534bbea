"""The Launching service. It only translates."""

from dataclasses import dataclass
from functools import partial

from orca_controller.api.base import Servicer, with_progress
from orca_controller.auth.devices import DeviceRegistry
from orca_controller.hosts import agent_inventory
from orca_controller.launching import grants
from orca_controller.launching.branches import Branches
from orca_controller.launching.launcher import Launcher
from orca_controller.launching.proposer import Proposer
from orca_controller.replicas.catalog import Catalog
from orca_proto.rpc import Context
from orca_proto.v1 import launching_pb2 as api
from orca_proto.v1.agent_calls_pb2 import AgentListing, AgentsRequest
from orca_proto.v1.code_pb2 import Report
from orca_proto.v1.controller_pb2 import Listing


@dataclass
class LaunchingServicer(Servicer):
    catalog: Catalog
    devices: DeviceRegistry
    branches: Branches
    launcher: Launcher
    proposer: Proposer

    async def CheckRepository(self, request: api.LaunchRepository, context: Context) -> Listing:
        return await self.launcher.check(request)

    async def ListLaunchAgents(self, request: api.LaunchQuery, context: Context) -> AgentListing:
        grant = self.devices.grant(request.device)
        await self.catalog.hosts.wake()
        hosts = [host for host in self.catalog.hosts if host.name in grant.hosts]
        return await agent_inventory.survey(AgentsRequest(rows=grant.rows), hosts)

    async def ListBranches(self, request: api.LaunchQuery, context: Context) -> api.BranchListing:
        return await self.branches.listing(
            grants.repository(self.devices.grant(request.device), request.repository)
        )

    async def Launch(self, request: api.LaunchOrder, context: Context) -> None:
        launch = partial(self.launcher.launch, self.devices.grant(request.device), request)
        await context.write(Report(listing=self.catalog.refreshed(await with_progress(context, launch))))

    async def Propose(self, request: api.ProposeRequest, context: Context) -> api.Proposed:
        return await self.proposer.propose(self.devices.grant(request.device), request)
