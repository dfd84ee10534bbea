"""The client's calls that bring work home: pull and merge."""

from dataclasses import replace

from orca_fleet.client import local_git, repeats
from orca_fleet.client.code import Repository
from orca_fleet.client.local_git import Branch
from orca_fleet.client.models import Job
from orca_fleet.client.result_models import Merge, Pull
from orca_fleet.client.worktrees import WorktreeCalls, reference
from orca_machine.checkout import Checkout
from orca_machine.git import some
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable
from orca_proto.v1 import code_pb2 as api

# Git's own advice for a commit's first line.
_SUBJECT_LENGTH = 72


def _squash_message(name: str, jobs: list[Job]) -> str:
    prompt = next((printable(job.prompt).strip() for job in jobs if job.prompt), "")
    subject = prompt.partition("\n")[0]
    if subject and len(subject) <= _SUBJECT_LENGTH:
        return f"{subject}\n\nThe work of {name}."
    return f"Add the work of {name}\n\n{prompt}"


class HomeCalls(WorktreeCalls):
    async def pull(
        self, *jobs: str, host: str | None = None, repo: Repository = None, request_id: str | None = None
    ) -> list[Pull]:
        """Brings each job's work to the local branch orca/NAME, with what is uncommitted as one commit."""

        async def work() -> list[Pull]:
            entries = await self._locate(*jobs, host=host)
            checkout = await self._checkout(repo, entries)
            pulled, failures = [], []
            for entry in entries:
                try:
                    pulled.append(await self._pull(checkout, entry, may_be_ahead=False))
                except FleetError as error:
                    failures.append(error)
            _raise_any(failures, f"pulled: {', '.join(each.name for each in pulled)}" if pulled else "")
            return pulled

        return await repeats.once(
            self.connection.paths.state, request_id, ("pull", jobs, host), list[Pull], work
        )

    async def merge(
        self,
        job: str,
        *,
        squash: bool = False,
        clean: bool = False,
        force: bool = False,
        host: str | None = None,
        repo: Repository = None,
        request_id: str | None = None,
    ) -> Merge:
        """Pulls a job's work and merges it into the checkout. A conflict stays there, and raises `conflict`.

        `clean` then pulls every job of its group, stops it, and removes it and its worktree.
        """

        async def work() -> Merge:
            entry = await self._locate_one(job, host)
            checkout = await self._checkout(repo, [entry])
            await checkout.resolve("HEAD")
            await checkout.check_at_rest()
            jobs = await self.named(*entry.jobs) if entry.jobs else []
            merged = await self._merge(checkout, entry, jobs, squash=squash, force=force)
            return replace(merged, cleaned=await self._clean(checkout, entry, jobs)) if clean else merged

        request = ("merge", job, squash, clean, force, host)
        return await repeats.once(self.connection.paths.state, request_id, request, Merge, work)

    def _branch(self, checkout: Checkout, entry: api.WorktreeEntry) -> Branch:
        tree = entry.worktree
        return Branch(
            git=local_git.guarded(checkout.git),
            name=f"orca/{tree.name}",
            record=f"refs/orca/pulled/{tree.id}",
            taken=f"refs/orca/taken/{tree.id}",
            notice=self._notice,
        )

    async def _fetch(self, checkout: Checkout, entry: api.WorktreeEntry) -> api.Result:
        from orca_machine.transfer import Peer

        result = (await self._reported(lambda stub: stub.Collect(reference(entry)))).result
        git = local_git.guarded(checkout.git)
        await self.connection.ask(
            lambda channel: Peer("the controller", channel).fetch(git, [result], self._notice)
        )
        if result.left_behind:
            inner = some(result.left_behind)
            self._notice(
                f"the work in {inner}, repositories inside {entry.worktree.name}, stays on {entry.host}"
            )
        return result

    async def _mark(self, entry: api.WorktreeEntry, result: api.Result, *, merged: bool = False) -> None:
        request = api.Pulled(worktree=reference(entry), commit=result.commit, merged=merged)
        try:
            await self._results(lambda stub: stub.MarkPulled(request))
        except FleetError as error:
            self._notice(f"the host does not know that this work is safe until it is pulled again: {error}")

    async def _pull(self, checkout: Checkout, entry: api.WorktreeEntry, *, may_be_ahead: bool) -> Pull:
        result, branch = await self._fetch(checkout, entry), self._branch(checkout, entry)
        await branch.move(await branch.tip_for(result.commit, may_be_ahead=may_be_ahead), result.commit)
        await self._mark(entry, result)
        return Pull(
            name=entry.worktree.name,
            host=entry.host,
            branch=branch.name,
            commit=result.commit,
            snapshot=result.commit != result.head,
        )

    async def _merge(
        self, checkout: Checkout, entry: api.WorktreeEntry, jobs: list[Job], *, squash: bool, force: bool
    ) -> Merge:
        name, dirty, branch = entry.worktree.name, entry.worktree.dirty, self._branch(checkout, entry)
        for job in jobs:
            if job.state == "working" and job.verdict == "live" and not force:
                raise FleetError(
                    Code.JOB_RUNNING,
                    f"{job.name} is still working",
                    f"`orca-fleet wait {job.name}` waits for it; --force merges what is there now.",
                )
            if job.state in ("waiting", "blocked") and job.verdict == "live":
                self._notice(f"{job.name} is {job.state}, so its work may be unfinished")
        if await checkout.git.branch() == branch.name:
            raise FleetError(
                Code.BAD_INPUT,
                f"{branch.name} itself is checked out",
                "Switch to the branch to merge it into.",
            )
        result = await self._fetch(checkout, entry)
        if result.unfinished and not force:
            raise FleetError(
                Code.CONFLICT,
                f"{name} is in the middle of a {result.unfinished}",
                "Finish or abort that there first; --force merges what is there now.",
            )
        tip = await branch.tip_for(result.commit, may_be_ahead=True)
        if dirty:
            outcome = await local_git.apply(branch, tip, result.commit, result.base)
        else:
            outcome = await local_git.merge(
                branch, tip, result.commit, _squash_message(name, jobs) if squash else None
            )
        await self._mark(entry, result, merged=not (outcome and outcome.conflicts))
        if outcome and outcome.conflicts:
            back = "`git reset --merge`" if squash else "`git merge --abort`"
            then = "`git add` them" if dirty else f"`git add` them and `git commit`; {back} goes back"
            raise FleetError(
                Code.CONFLICT,
                f"the work of {name} conflicts with yours in {some(outcome.conflicts)}",
                f"Resolve them, then {then}. No job or worktree was removed.",
            )
        return Merge(
            name=name,
            branch=branch.name,
            outcome="unchanged"
            if not outcome
            else "applied"
            if dirty
            else "squashed"
            if squash
            else "merged",
            files=outcome.files if outcome else 0,
            cleaned=[],
        )

    async def _clean(self, checkout: Checkout, winner: api.WorktreeEntry, jobs: list[Job]) -> list[Pull]:
        """One that cannot be pulled is left running. The winner goes last, so that this can be repeated."""
        group = next((job.group for job in jobs if job.group), None)
        others = (
            [each for each in await self._locate(group) if each.worktree.id != winner.worktree.id]
            if group
            else []
        )
        cleaned: list[Pull] = []
        failures: list[FleetError] = []
        for entry in (*others, winner):
            if entry is winner and failures:
                break
            try:
                pulled = await self._pull(checkout, entry, may_be_ahead=True)
                if entry.jobs:
                    await self.stop(*entry.jobs)
                    pulled = await self._pull(
                        checkout, entry, may_be_ahead=True
                    )  # it may have gone on meanwhile
                await self._dispose(reference(entry), api.DISPOSAL_TRASH)
                if entry.jobs:
                    await self.remove(*entry.jobs)
                cleaned.append(pulled)
            except FleetError as error:
                failures.append(FleetError(error.code, f"{entry.worktree.name} stays: {error}", error.hint))
        name = winner.worktree.name
        _raise_any(failures, f"{name} is merged; `orca-fleet merge {name} --clean` cleans up the rest")
        return cleaned


def _raise_any(failures: list[FleetError], done: str) -> None:
    if failures:
        lines = filter(None, [*map(str, failures), done])
        raise FleetError(failures[0].code, "\n  ".join(lines), failures[0].hint)
