"""Holds a history against what the jobs themselves wrote, and what is left once the faults stop."""

import errno
import os
import stat
import subprocess
import time
from collections import Counter, defaultdict

from orca_fleet import FleetError, Gap
from orca_machine.daemon.paths import controller_paths
from tests.faults.faults import SILENCING
from tests.faults.history import is_witness
from tests.lab.files import under
from tests.lab.witness import line

LIVE_SECONDS = 10
# For the system to come to rest. Only a violation takes this long.
_REST_SECONDS = 90
_STARTS = ("start", "fan_out", "agent", "plan")


class Checker:
    """Each method named for a promise yields its violations."""

    def __init__(self, history):
        self.history, self.lab, self.fleet = history, history.rig.lab, history.rig.fleet
        self.said = defaultdict(list)
        for entry in history.rig.witnessed():
            self.said[entry["kind"], entry["key"]].append(entry)
        self.starts = [
            entry for (kind, _), entries in self.said.items() if kind == "start" for entry in entries
        ]
        self.running = {entry["job"] for entry in self.starts if is_witness(entry["pid"], entry["job"])}
        history.rig.notices.clear()
        self.jobs = {job.id: job for job in self.fleet.jobs(all=True)}
        self.notices = list(history.rig.notices)
        killed = {fault.target for fault in history.faults if fault.kind == "kill_holder"}
        self.orphaned = {entry["key"] for entry in self.starts if entry["holder"] in killed}
        # Whatever the answer was, these may have ended the job.
        self.ended_by_us = self.orphaned | {key for each in self._all("stop", "move") for key in each.keys}

    def _all(self, *kinds, outcome=None):
        return [
            each for each in self.history.operations if each.kind in kinds and outcome in (None, each.outcome)
        ]

    def verdicts_are_true(self):
        silences = [fault for fault in self.history.faults if fault.kind in SILENCING and fault.held]
        for seen in self.history.sightings:
            if seen.verdict == "exited" and seen.running_after:
                yield f"{seen.job} was called exited while it ran"
            if seen.verdict == "live" and seen.dead_since and seen.asked_at > seen.dead_since + LIVE_SECONDS:
                yield f"{seen.job} was called live long after its end"
            for fault in silences if seen.verdict == "live" else ():
                is_within = fault.began + LIVE_SECONDS < seen.asked_at and seen.answered_at < fault.ended
                if fault.target == seen.host and is_within:
                    yield f"{seen.job} was called live long into a {fault.kind}"

    def jobs_survive(self):
        for start in (each for each in self.starts if each["key"] not in self.ended_by_us):
            ends = [each for each in self.said["end", start["key"]] if each["pid"] == start["pid"]]
            job = self.jobs.get(start["job"])
            if not ends and start["job"] not in self.running:
                yield f"{start['key']} died: {job and job.evidence}"
            if ends and job and job.exit_code != ends[0]["code"]:
                yield f"{start['key']} exited with {ends[0]['code']}, and shows: {job.evidence}"

    def output_is_whole(self):
        for each in self._all("follow"):
            yield from _misread(each.keys[0], each.details["pieces"], None)
        for start in self.starts:
            if (job := self.jobs.get(start["job"])) and not job.agent:
                lines = next((each["lines"] for each in self.said["end", start["key"]]), None)
                yield from _misread(start["key"], list(self.fleet.logs(job.id)), lines)

    def effects_happen_once(self):
        for each in self.history.operations:
            if each.error and each.error.code == "internal":
                yield f"{each.kind} of {each.keys} met a fault of ours: {each.error}"
        yield from (
            f"two of {key} ran at once"
            for (kind, key), found in self.said.items()
            if kind == "twin" and found
        )
        for operation in self._all(*_STARTS):
            for key in operation.keys:
                count = len(self.said["start", key])
                # A move that fails may have started it on the target, and then at home again.
                moves = [1 if each.outcome == "ok" else 2 for each in self._all("move") if each.keys == [key]]
                if count > 1 + sum(moves):
                    yield f"{key} started {count} times"
                if (
                    not count
                    and operation.outcome == "ok"
                    and operation.kind != "plan"
                    and key not in self.ended_by_us
                ):
                    yield f"the start of {key} was acknowledged, and it never ran"
        for operation in self._all("prompt"):
            (key,), text = operation.keys, operation.details["text"]
            count = sum(each["text"].count(f"{text}.") for each in self.said["heard", key])
            if count > 1 or (not count and operation.outcome == "ok" and key not in self.ended_by_us):
                receipt = operation.result and operation.result.delivery
                yield f"{key} heard {text!r} {count} times; the receipt was {receipt}"
        for operation in self._all("stop", outcome="ok"):
            if operation.result[0].id in self.running:
                yield f"{operation.keys[0]} runs after its stop"

    def plans_end(self):
        tasks = {f"{task.plan}-{task.id}": task for task in self.fleet.tasks()}
        for operation in self._all("plan", outcome="ok"):
            yield from (f"the task {key} is lost" for key in operation.keys if key not in tasks)
        has_filled = any(fault.kind == "fill_disk" for fault in self.history.faults)
        errors = {
            os.strerror(getattr(errno, each.target)) for each in self.history.faults if each.kind == "error"
        }
        for key, task in tasks.items():
            for start in self.said["start", key]:
                for need in task.needs:
                    if not any(end["at"] < start["at"] for end in self.said["end", f"{task.plan}-{need}"]):
                        yield f"{key} started before {need} had ended"
            no_room = has_filled and any(
                words in (task.reason or "").lower()
                for words in ("space", "is full", "probably full", "is free")
            )
            # A disk's error may refuse a start, but may not waste work that has been done.
            refused = not self.said["start", key] and any(each in (task.reason or "") for each in errors)
            if task.state == "completed" and not self.said["end", key]:
                yield f"{key} is completed, and never ended"
            elif task.state not in ("completed", "blocked") and not (
                task.state == "failed" and (no_room or refused or key in self.orphaned)
            ):
                yield f"{key} is {task.state}: {task.reason}"

    def replicas_agree(self):
        for host in self.lab.hosts:
            there = {folder.name for folder in host.inside(host.root).glob("machine-*/jobs/*")}
            here = {job.id for job in self.jobs.values() if job.host == host.name}
            if there != here:
                yield f"only {host.name} has {there - here}, and only the controller {here - there}"
        for job in self.jobs.values():
            if job.verdict == "live" and job.mode == "structured":
                continue  # it is no witness
            if job.verdict != ("live" if job.id in self.running else "exited") or job.stop_pending:
                yield f"{job.name} is {job.verdict}: {job.evidence}"
            if job.lease and job.lease.handoff:
                yield f"the move of {job.name} stays at {job.lease.handoff}"
        yield from (f"no job is listed for the process {job}" for job in self.running - self.jobs.keys())
        yield from (
            f"{each.name} is left {each.state}"
            for each in self.fleet.worktrees().worktrees
            if each.state != "ready"
        )

    def no_part_is_dead(self):
        yield from (each for each in self.notices if "failing" in each)
        yield from (
            f"{what} never came" for what, has_come in self.history.expected.items() if not has_come()
        )
        for job in self.jobs.values():
            if job.agent and job.verdict == "live" and not job.state_confirmed:
                yield f"the state of {job.name} stays unconfirmed"
            if job.agent and job.verdict == "live" and job.state == "working":
                yield f"{job.name} stays working"

    def _kept_names(self):
        """The names of the files in each place in turn."""
        for host in self.lab.hosts:
            for folder in ("worktrees", "trash"):
                tops = host.inside(host.root).glob(f"machine-*/{folder}")
                yield {path.name for top in tops for path in under(top, "work-*")}
        for repository in (self.lab.cwd / ".git", *(self.lab.home / "controller/repos").glob("*")):
            yield _names_in(repository)
        for host in self.lab.hosts:
            root = host.inside(host.root)
            for folder in (*root.glob("machine-*/git/*"), *root.glob("machine-*/repos/*")):
                yield _names_in(host.root / folder.relative_to(root), _with_mounts_of(host))

    def work_is_kept(self):
        missing = {
            name: key
            for (kind, key), entries in self.said.items()
            if kind == "wrote"
            for entry in entries
            for name in entry["names"]
        }
        for names in self._kept_names():
            missing = {name: key for name, key in missing.items() if name not in names}
            if not missing:
                return
        for key in dict.fromkeys(missing.values()):
            names = [name for name in missing if missing[name] == key]
            yield f"the work of {key} is gone: {len(names)} files, such as {', '.join(names[:3])}"

    def files_are_private(self):
        controller = controller_paths(self.lab.home)
        folders = [controller.state, controller.runtime]
        for host in self.lab.hosts:
            folders += [*host.inside(host.root).glob("machine-*"), self.lab.relay_paths(host).runtime]
        yield from (
            f"others may enter {each}" for each in folders if stat.S_IMODE(each.stat().st_mode) != 0o700
        )

    def violations(self):
        promises = (
            self.no_part_is_dead,
            *(self.verdicts_are_true, self.jobs_survive, self.output_is_whole, self.effects_happen_once),
            *(self.plans_end, self.replicas_agree, self.work_is_kept, self.files_are_private),
        )
        return list(
            dict.fromkeys(f"{promise.__name__}: {found}" for promise in promises for found in promise())
        )


def _with_mounts_of(host):
    """A prefix for a command. Git follows absolute paths, so it needs the host's view of its disk."""
    if not host.prefix:
        return []
    as_user = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
    return ["nsenter", f"--target={host.process.pid}", "--mount", *as_user]


def _names_in(repository, prefix=()):
    """Of the files in every commit that a ref or a reflog holds."""
    listing = ["git", f"--git-dir={repository}", "rev-list", "--all", "--reflog", "--objects"]
    return set(subprocess.run([*prefix, *listing], capture_output=True, text=True).stdout.split())


def _misread(key, pieces, lines):
    at, size = 0, len(line(key, 0))
    for piece in pieces:
        if isinstance(piece, Gap) and piece.missing is None:
            return
        length = piece.missing if isinstance(piece, Gap) else len(piece)
        wanted = b"".join(line(key, number) for number in range(at // size, (at + length) // size + 1))
        if not isinstance(piece, Gap) and piece != wanted[at % size :][:length]:
            yield f"the output of {key} is wrong at {at}: {piece[:60]}"
            return
        at += length
    if lines is not None and at != lines * size:
        yield f"{key} printed {lines * size} bytes, and {at} are accounted for"


def check(history, *, lasting=()):
    """The violations that remain once the system has come to rest. Those of `lasting` are not waited out."""
    deadline = time.monotonic() + _REST_SECONDS
    while True:
        try:
            found = Checker(history).violations()
        except FleetError as error:
            found = [f"it cannot be asked: {error}"]
        if (
            not found
            or time.monotonic() > deadline
            or any(words in each for each in found for words in lasting)
        ):
            return found
        time.sleep(0.5)


def outcomes(history):
    return Counter(each.outcome for each in history.operations)
