"""This host's sandboxes: which one a job runs in, what they allow, and clearing them away."""

import asyncio
import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from orca_machine.files import globbing
from orca_proto import destinations, names
from orca_proto.errors import Code, FleetError
from orca_proto.v1 import model_pb2 as wire
from orca_proto.v1.model_pb2 import Intent
from orca_relay.agents import renewals
from orca_relay.jobs.environment import LoginEnvironment
from orca_relay.jobs.job import Job
from orca_relay.jobs.table import Jobs
from orca_relay.paths import RelayPaths
from orca_relay.sandbox import bubblewrap, user_paths
from orca_relay.sandbox.commands import Commands
from orca_relay.sandbox.folder import Policy, Sandbox, joined
from orca_relay.sandbox.mounts import Place
from orca_relay.worktrees.records import Worktree
from orca_relay.worktrees.worktrees import Worktrees

# How soon a refusal is shown, and a renewed sign-in passed on.
_WATCH_SECONDS = 1.0


@dataclass(eq=False)
class Sandboxes:
    paths: RelayPaths
    login: LoginEnvironment
    jobs: Jobs
    worktrees: Worktrees
    _works: bool = False

    def at(self, sandbox_id: str) -> Sandbox:
        """It need not exist."""
        return Sandbox(self.paths.sandboxes / sandbox_id)

    def find(self, sandbox_id: str) -> Sandbox | None:
        return Sandbox.at(self.paths.sandboxes / sandbox_id) if names.is_job_id(sandbox_id) else None

    def policies(self) -> list[tuple[Sandbox, Policy]]:
        """Blocks. Of every sandbox, also of those that only keep conversations."""
        found = []
        for sandbox in map(Sandbox, globbing.glob(self.paths.sandboxes, "*")):
            with contextlib.suppress(FileNotFoundError):  # it is being made, or removed
                found.append((sandbox, sandbox.policy()))
        return found

    def folder_of(self, sandbox_id: str) -> Path:
        """Where it works. If its worktree has been removed, that is a folder which does not exist."""
        worktree = self.worktrees.find(sandbox_id)
        return (
            worktree.path
            if worktree
            else Path(self.at(sandbox_id).policy().folder or self.paths.worktrees / sandbox_id)
        )

    def has_folder(self, path: Path) -> bool:
        """Whether the path is in the worktree of a sandbox."""
        worktree = self._worktree_at(path, None)
        return bool(worktree and worktree.sandbox)

    async def host_path(self, named: bytes, job: Job | None) -> tuple[bytes, Path | None]:
        """For a path that a person has named as the job sees it. Also the sandbox's folder that has it."""
        path, top = Path(os.fsdecode(named)), None
        if sandbox := self.find(job.record.sandbox.id if job else ""):
            top, plain, login = (
                self.folder_of(sandbox.id),
                Path(os.path.normpath(path)),
                await self.login.get(),
            )
            if not plain.is_relative_to(top) and (own := user_paths.in_own_folder(plain, sandbox, login)):
                top, path = own
                named = bytes(path) + (b"/" if named.endswith(b"/") else b"")
        if (worktree := self._worktree_at(path, None)) and worktree.sandbox:
            top = worktree.path
        if not top or not Path(os.path.normpath(path)).is_relative_to(top):
            return named, None
        if not path.resolve().is_relative_to(top):
            fault = f"{names.shown(bytes(path))} leads out of a sandbox, through a link that we do not follow"
            raise FleetError(
                Code.BAD_INPUT, fault, "To copy the file that it leads to, name that as HOST:PATH."
            )
        return named, top

    async def check(self, wanted: wire.Sandbox) -> tuple[dict[str, str], dict[str, str]]:
        """Raises unless this host can make such a sandbox. Returns where its `read` and `write` lead."""
        if not self._works:
            await bubblewrap.try_it(self.paths, await self.login.get())
            self._works = True
        home = user_paths.home_of(await self.login.get())

        def resolved(texts: Iterable[str], *, writing: bool) -> dict[str, str]:
            return {text: user_paths.resolve(text, self.paths, home, writing=writing) for text in texts}

        return await asyncio.to_thread(
            lambda: (resolved(wanted.read, writing=False), resolved(wanted.write, writing=True))
        )

    async def open(self, sandbox_id: str, wanted: wire.Sandbox, folder: str = "") -> Sandbox:
        """Makes one, or adds to what it allows. `folder` is where it is to work, if that is no worktree."""
        sandbox, (read, write) = self.at(sandbox_id), await self.check(wanted)
        is_new = not self.find(sandbox_id)

        def change() -> None:
            with sandbox.changing() as policy:
                policy.hosts = joined(policy.hosts, map(destinations.check, wanted.hosts))
                if len(policy.hosts) > destinations.MOST_ALLOWED:
                    fault = f"a sandbox allows at most {destinations.MOST_ALLOWED} hosts"
                    raise FleetError(Code.BAD_INPUT, fault, "*.example.org covers all the names of a domain.")
                # A path keeps its first meaning, in case it has been replaced by a link since.
                policy.read, policy.write = read | policy.read, write | policy.write
                policy.folder = folder or policy.folder
                policy.given_by = wanted.given_by if is_new else policy.given_by
                user_paths.check_nesting(policy.read, filter(None, [*policy.write.values(), policy.folder]))

        await asyncio.to_thread(change)
        return sandbox

    async def for_job(
        self, job: Job, intent: Intent, cwd: Path, variables: Mapping[str, str]
    ) -> Commands | None:
        """For a job whose folder is ready. In a sandbox's worktree, or beside its job, it gets that one."""
        wanted = intent.sandbox
        known = self.find(
            self.jobs.get(intent.beside_job).record.sandbox.id if intent.beside_job else wanted.id
        )
        worktree = self.worktrees.find(job.record.worktree.id) or self._worktree_at(cwd, known)
        if worktree and intent.HasField("new_worktree"):
            sandbox = worktree.sandbox
        elif worktree:
            _check_fits(worktree, intent, known)
            sandbox = worktree.sandbox and await self.open(worktree.id, wanted)
        elif known and (folder := known.policy().folder) and cwd.is_relative_to(folder):
            sandbox = await self.open(known.id, wanted)
        elif known and intent.beside_job:
            raise FleetError(Code.NOT_FOUND, f"its sandbox no longer works in {job.record.cwd}")
        elif known or intent.HasField("sandbox"):
            folder = user_paths.working_folder(cwd, self.paths, user_paths.home_of(await self.login.get()))
            sandbox = await self.open(known.id if known else job.record.id, wanted, folder)
        else:
            return None
        if not sandbox:
            return None
        job.record.sandbox.CopyFrom(sandbox.on_wire())
        place = worktree.place if worktree else Place(Path(sandbox.policy().folder))
        login = await self.login.get(refresh=intent.refresh_env and not intent.agent.agent)
        return Commands(sandbox, place, login, variables)

    def _worktree_at(self, cwd: Path, known: Sandbox | None) -> Worktree | None:
        """A link is followed in a path that a person has named, and not in one that a job can change."""
        if known and (folder := known.policy().folder) and cwd.is_relative_to(folder):
            return None
        inside = (
            each
            for each in (Path(os.path.normpath(cwd)), cwd.resolve())
            if self.paths.workspace in each.parents
        )
        return next(filter(None, map(self.worktrees.containing, inside)), None)

    async def allow(self, job: Job, hosts: Iterable[str]) -> list[str]:
        """Returns notices."""
        name, added = job.record.name, list(map(destinations.check, hosts))
        if not (sandbox := self.find(job.record.sandbox.id)):
            raise FleetError(Code.BAD_INPUT, f"{name} has no sandbox, so nothing limits what it reaches")
        await self.open(sandbox.id, wire.Sandbox(hosts=added))
        self._show(sandbox)
        later = [each for each in added if destinations.parse(each).is_forwarded and not job.exited]
        return [f"that takes effect for {each} once {name} has been resumed or restarted" for each in later]

    def _show(self, sandbox: Sandbox) -> None:
        view = sandbox.on_wire()
        for record in self.jobs.records():
            if (
                record.sandbox.id == sandbox.id
                and record.sandbox != view
                and (job := self.jobs.find(record.id))
            ):
                job.record.sandbox.CopyFrom(view)
                job.publish()

    async def watch(self) -> None:
        in_use: dict[str, str] = {}
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            running = [job.record for job in self.jobs.loaded() if job.record.sandbox.id and not job.finished]
            before, in_use = in_use, {record.id: record.sandbox.id for record in running}
            ended = {before[job_id] for job_id in before.keys() - in_use.keys()}
            for sandbox in filter(None, map(self.find, {*ended, *in_use.values()})):
                with contextlib.suppress(FileNotFoundError):  # it is being removed
                    await asyncio.to_thread(renewals.exchange, sandbox)
                    view = sandbox.on_wire()
                    shown = [each.sandbox for each in running if each.sandbox.id == sandbox.id]
                    if shown != [view] * len(shown) or sandbox.id in ended:
                        self._show(sandbox)

    async def clear_unused(self, sandbox_id: str) -> None:
        """Empties it, if it has neither a worktree nor a job."""
        if (sandbox := self.find(sandbox_id)) and sandbox.tmp.exists() and self._is_unused(sandbox_id):
            await asyncio.to_thread(sandbox.empty)

    def _is_unused(self, sandbox_id: str) -> bool:
        """A worktree's git folder counts too, in case the database has lost its row."""
        if self.worktrees.find(sandbox_id) or os.path.lexists(self.paths.workspace / "git" / sandbox_id):
            return False
        return not any(sandbox_id in (each.id, each.sandbox.id) for each in self.jobs.records())


def sandbox_notices(inside: Commands, intent: Intent, name: str) -> Iterator[str]:
    """What the caller may not expect of a new job's sandbox."""
    if intent.beside_job or intent.sandbox.id:
        return
    wanted, policy, top = intent.sandbox, inside.sandbox.policy(), inside.place.top
    if not intent.HasField("sandbox"):
        yield f"{name} runs in the sandbox that its worktree was made with"
    pairs = (policy.hosts, wanted.hosts), (policy.read, wanted.read), (policy.write, wanted.write)
    if more := [each for allowed, asked in pairs for each in allowed if each not in asked]:
        yield f"that worktree's sandbox already allows {', '.join(more)}, so {name} has that too"
    if not inside.place.git_folder and any(os.path.exists(each / ".git") for each in (top, *top.parents)):
        yield "git cannot commit in a sandbox with no worktree; --repo HOST:PATH gives it one"


def _check_fits(worktree: Worktree, intent: Intent, known: Sandbox | None) -> None:
    sandbox, name = worktree.sandbox, worktree.name
    if not sandbox and (known or intent.HasField("sandbox")):
        hint = "Start it in a new worktree, or in one from `worktrees create --sandbox`."
        raise FleetError(Code.BAD_INPUT, f"the worktree {name} was made without a sandbox", hint)
    if sandbox and sandbox != known and (known or intent.agent.resumption.conversation):
        fault = f"the worktree {name} has a sandbox, and that conversation was held outside it"
        raise FleetError(Code.BAD_INPUT, fault, "Resume it in another folder, with --cwd.")
    if sandbox and not known and intent.sandbox.given_by not in ("", sandbox.policy().given_by):
        raise FleetError(Code.NOT_ALLOWED, f"this job may not use the worktree {name}, which it did not make")
