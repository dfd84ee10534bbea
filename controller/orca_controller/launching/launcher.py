"""Starting a device's agent, at most once."""

from dataclasses import dataclass

from orca_controller.launching import grants
from orca_controller.launching.branches import Branches, project_of, publication_of
from orca_controller.pull_requests.control import PullRequestControl
from orca_controller.pull_requests.forges import Forges
from orca_controller.repos.repositories import Repositories
from orca_controller.store.requests import Placement, Requests
from orca_machine.forges import finding, issues
from orca_machine.git.transfer import Say
from orca_proto import request_ids
from orca_proto.errors import Code, FleetError
from orca_proto.prompts import check_prompt
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.launching_pb2 import LaunchGrant, LaunchOrder, LaunchRepository
from orca_proto.v1.run_pb2 import RunRequest


@dataclass
class Launcher:
    requests: Requests
    repositories: Repositories
    branches: Branches
    forges: Forges
    pull_requests: PullRequestControl

    async def check(self, source: LaunchRepository) -> Listing:
        """For a pairing. The notices say what will not work with the controller's own logins."""
        await self.repositories.check_present(source.intent.new_worktree)
        await self.branches.keep(source.intent.new_worktree)
        answer = Listing()
        if trouble := (await self.branches.listing(source)).trouble:
            branch = source.intent.new_worktree.base_branch
            answer.notices.append(
                f"jobs will start from {branch} as it is now, since for the controller {trouble}"
            )
        if source.route.HasField("repository"):
            try:
                await self.pull_requests.check_logins(publication_of(source))
            except FleetError as error:
                answer.notices.append(f"no pull request can be opened yet: {error.message}\n  {error.hint}")
        return answer

    async def launch(self, grant: LaunchGrant, order: LaunchOrder, say: Say) -> Listing:
        request, source = grants.request_for(grant, order), grants.repository(grant, order.repository)
        branch, notices = order.branch or request.intent.new_worktree.base_branch, list[str]()

        async def place() -> Placement:
            """The commit is stored, so that a repeat asks for the same job though the branch has moved."""
            return [("", await self.branches.tip(source, branch, notices.append))]

        async def work(placed: Placement) -> Listing:
            ((_, commit),) = placed
            request.request_id = request_ids.derive(order.request_id, "launch")
            request.intent.new_worktree.CopyFrom(await self.branches.worktree(source, branch, commit))
            if order.issue:
                await self._add_issue(request, source, order.issue, notices.append)
            listing = await self.pull_requests.start_job(request, say)
            listing.notices.extend(notices)
            return listing

        return await self.requests.once(order.request_id, order, Listing, work, place)

    async def _add_issue(
        self, request: RunRequest, source: LaunchRepository, given: str, notice: Say
    ) -> None:
        grants.check_has_forge(source)
        (where, number), own = issues.parse(given), source.route.repository
        if (address := finding.address(where)) and (address.server, address.name.lower()) != (
            own.server,
            own.name.lower(),
        ):
            raise FleetError(Code.NOT_ALLOWED, f"this device may use only the issues of {own.name} here")
        agent, forge = request.intent.agent, await self.forges.forge(publication_of(source))
        link, prompt = await issues.read(forge, own, number, agent.prompt, notice)
        agent.prompt, request.name = check_prompt(prompt), request.name or issues.job_name(link)
        request.publication.issues.append(link)
        request.publication.project.CopyFrom(project_of(source))
