"""Making a round of what a pull request needs, giving it to the agent once, and replying afterwards."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

from orca_controller.jobs.prompts import Prompts
from orca_controller.jobs.starting import Starter
from orca_controller.plans.model import Task
from orca_controller.pull_requests import decisions, prompts
from orca_controller.pull_requests.forges import Forges
from orca_controller.pull_requests.poller import pull_of
from orca_controller.pull_requests.publications import Publications
from orca_controller.pull_requests.publisher import summary_of
from orca_controller.replicas.job_replicas import JobEntry
from orca_controller.repos.repositories import Repositories
from orca_machine.forges.base import Check
from orca_machine.git import packs, receiving
from orca_proto import follow_ups, request_ids, rpc
from orca_proto.names import with_suffix
from orca_proto.v1.agent_calls_pb2 import PromptRequest
from orca_proto.v1.code_pb2 import MergeOrder, WorktreeRef
from orca_proto.v1.model_pb2 import CheckSpec
from orca_proto.v1.pull_requests_pb2 import Publication, Push, Remark, Round
from orca_proto.v1.run_pb2 import RunRequest


def task_with_agent(tasks: Sequence[Task]) -> Task | None:
    """The one whose agent follows for a plan."""
    return next((each for each in reversed(tasks) if each.spec.intent.agent.agent), None)


@dataclass
class Rounds:
    publications: Publications
    forges: Forges
    repositories: Repositories
    prompts: Prompts
    starter: Starter

    async def still_standing(self, publication: Publication, commit: str) -> None:
        """A remark on an older commit goes to the inbox, unless its line is still there in `commit`."""
        following, git = publication.following, self.repositories.bare(publication.project)
        kept, old = list[Remark](), list[Remark]()
        for each in following.remarks:
            content = b""
            if each.commit and each.code.strip():
                content = (await git.attempt("cat-file", "blob", f"{commit}:{each.path}")).output
            is_there = each.code.strip().encode() in map(bytes.strip, content.splitlines())
            stands = not each.commit or (bool(content) and is_there != each.removed)
            (kept if stands else old).append(copy.deepcopy(each))
        self.publications.teller.withheld(publication, old, "they are about an older commit")
        following.ClearField("remarks")
        following.remarks.extend(kept)

    async def of_feedback(self, publication: Publication, commit: str, failures: Sequence[Check]) -> Round:
        """It takes the remarks that fit out of those that wait."""
        forge, pull = await self.forges.forge(publication), pull_of(publication)
        logs = [await forge.log(pull, commit, each) for each in failures[: prompts.MOST_LOGS]]
        logs += [""] * (len(failures) - len(logs))
        remarks: list[Remark] = prompts.fitting(publication.following.remarks)
        made = Round(
            prompt=prompts.of_round(pull.number, list(zip(failures, logs, strict=True)), remarks),
            subject=prompts.subject(failures, remarks),
            reviewers=dict.fromkeys(each.author for each in remarks),
        )
        del publication.following.remarks[: len(remarks)]
        return made

    async def send(self, publication: Publication, job: JobEntry) -> None:
        """Safe to repeat."""
        current = publication.following.round
        if current.prompt:
            answer = await self.prompts.send(
                PromptRequest(request_id=current.id, job=job.record.id, text=current.prompt)
            )
            # A prompt for a host that has gone away is kept, and delivered when it is back.
            if answer.HasField("error") and not job.prompt_pending:
                raise rpc.from_wire(answer.error)
        elif not job.record.check.HasField("conflict"):
            order = MergeOrder(
                commit=current.merge, label=current.label, upstream=current.upstream, resolve=True
            )
            await self.merge(publication, job, order)

    async def merge(self, publication: Publication, job: JobEntry, order: MergeOrder) -> None:
        """Merges a commit of a remote's into the worktree."""
        remotes = await self.forges.remotes(publication)
        await (remotes.base if order.upstream else remotes.head).fetch_large_files(order.commit)
        order.MergeFrom(
            MergeOrder(worktree=WorktreeRef(id=publication.id), project=job.record.worktree.project)
        )
        session = await job.host.reach()
        receipt = await self.repositories.call_with_code(
            session, order, lambda: session.worktrees.Merge(order), lambda _: None
        )
        await session.caught_up(receipt)

    async def reply(self, publication: Publication, job: JobEntry, commit: str) -> None:
        """Safe to repeat."""
        current, forge, pull = (
            publication.following.round,
            await self.forges.forge(publication),
            pull_of(publication),
        )
        mark = decisions.mark(current.id)
        if not any(each.own and mark in each.text for each in await forge.remarks(pull)):
            pushed = "" if commit == current.commit else commit
            said = summary_of(publication, job)
            await forge.comment(pull, prompts.reply(job.record.agent, current.reviewers, said, pushed, mark))

    async def hand_over(self, publication: Publication, task: Task, commit: str) -> None:
        """A plan has no agent left. One like its task's starts at the pull request's commit, and follows."""
        plan, spec, route = task.plan.spec, task.spec, publication.route
        remotes = await self.forges.remotes(publication)
        await remotes.head.fetch(route.branch, commit)
        await remotes.git.set_refs({packs.base_ref(commit): commit})
        name = with_suffix(publication.name, "-pr")
        request = RunRequest(
            request_id=request_ids.derive(publication.id, publication.pull_request.url, commit),
            name=name,
            host=task.view().host,
        )
        intent = request.intent
        intent.env.extend(plan.env)
        intent.MergeFrom(spec.intent)
        confined = [each.intent.sandbox for each in plan.tasks if each.intent.HasField("sandbox")]
        if confined and not spec.unconfined and not intent.HasField("sandbox"):  # it gets their work too
            intent.sandbox.CopyFrom(confined[0])
        intent.agent.prompt, intent.agent.hibernate_if_able = "", True
        intent.agent.hibernate_after = follow_ups.HIBERNATE_SECONDS
        intent.agent.rows.CopyFrom(plan.rows)
        if spec.check:
            intent.check.CopyFrom(CheckSpec(command=spec.check, fixes=spec.fixes, seconds=spec.check_seconds))
        intent.new_worktree.CopyFrom(plan.code)
        intent.new_worktree.commit, intent.new_worktree.base_branch_at = commit, plan.code.commit
        if not await receiving.has_code(remotes.git, commit, plan.code.settings):
            intent.new_worktree.settings = ""
        (started,) = (await self.starter.start(request, lambda _: None)).jobs
        own = self.publications.add(
            Publication(
                host=started.host, id=started.record.worktree.id, name=name, project=plan.code.project
            )
        )
        own.MergeFrom(
            Publication(route=route, pull_request=publication.pull_request, following=publication.following)
        )
        own.pull_request.name = name
        push = Push(head=commit, work=commit, commit=commit, confirmed=True, theirs=commit)
        own.branches.add(remote=route.remote, name=route.branch, pushes=[push])
        publication.pull_request.following = False
        publication.ClearField("following")
        await self.publications.save(own, is_known=True)
        await self.publications.save(publication)
