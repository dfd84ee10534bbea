"""The PullRequests service. It only translates."""

from dataclasses import dataclass

from orca_controller.api.base import Servicer
from orca_controller.pull_requests.control import PullRequestControl
from orca_proto.rpc import Context
from orca_proto.v1.code_pb2 import WorktreeRef
from orca_proto.v1.model_pb2 import Empty
from orca_proto.v1.pull_request_calls_pb2 import PullRequestListing
from orca_proto.v1.pull_requests_pb2 import Publication, PullRequest


@dataclass
class PullRequestsServicer(Servicer):
    control: PullRequestControl

    async def ReadPublication(self, request: Publication, context: Context) -> Publication:
        return await self.control.read(request)

    async def SavePush(self, request: Publication, context: Context) -> Empty:
        await self.control.save_push(request)
        return Empty()

    async def SavePullRequest(self, request: Publication, context: Context) -> PullRequest:
        return await self.control.save_pull_request(request)

    async def ListPullRequests(self, request: Empty, context: Context) -> PullRequestListing:
        return PullRequestListing(pull_requests=self.control.pull_requests())

    async def Unfollow(self, request: WorktreeRef, context: Context) -> PullRequest:
        return await self.control.unfollow(request)
