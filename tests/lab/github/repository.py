"""A repository of the stand-in: a bare one on disk, with its issues, pull requests and checks in memory."""

import os
import re
import subprocess
from dataclasses import dataclass, field
from datetime import UTC, datetime
from types import SimpleNamespace

from tests.lab.sshd import SYSTEM_PATH

_GIT_ENVIRONMENT = {
    "PATH": SYSTEM_PATH,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    **{f"GIT_{role}_NAME": "GitHub" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "github@example.invalid" for role in ("AUTHOR", "COMMITTER")},
}
# Refs stay in files of their own, so that reading one starts no process.
_CONFIG = "[gc]\nauto = 0\n[maintenance]\nauto = false\n[receive]\nautogc = false\n"
_PRE_RECEIVE = """#!/bin/sh
read -r pusher <pusher
case " {writers} " in
    *" $pusher "*) ;;
    *) echo "Permission to {name}.git denied to $pusher." >&2; exit 1 ;;
esac
while read -r old new ref; do
    if grep -qxF "$ref" protected; then
        echo "error: GH006: Protected branch update failed for $ref." >&2
        echo "error: Changes must be made through a pull request." >&2
        exit 1
    fi
done
"""
_HUNK = re.compile(r"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@.*", re.MULTILINE)


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass
class Issue:
    repository: "Repository"
    number: int
    author: str
    title: str
    body: str
    state: str = "open"
    updated: str = field(default_factory=now)
    comments: list = field(default_factory=list)


@dataclass(kw_only=True)
class Pull(Issue):
    base: str
    head: str
    head_repository: "Repository"
    draft: bool
    commit: str = ""
    base_commit: str = ""
    merged_tree: str | None = None  # None when the two commits conflict
    reviews: list = field(default_factory=list)
    threads: list = field(default_factory=list)


class Repository:
    def __init__(self, forge, name, writers):
        self.forge, self.name, self.writers = forge, name, writers
        self.owner = name.partition("/")[0]
        self.web_url = f"{forge.url}/{name}"
        self.url = f"{self.web_url}.git"
        self.folder = forge.folder / "repositories" / f"{name}.git"
        self.issues, self.protected, self.statuses, self.jobs = {}, set(), {}, []
        self.forks, self.logs_expired = {}, False
        (self.folder / "hooks").mkdir(parents=True)
        self._git("init", "--quiet", "--bare", "--template=", "--initial-branch=main")
        with (self.folder / "config").open("a") as file:
            file.write(_CONFIG)
        (self.folder / "pusher").write_text("author\n")
        (self.folder / "protected").touch()
        hook = self.folder / "hooks/pre-receive"
        hook.write_text(_PRE_RECEIVE.format(name=name, writers=" ".join(writers)))
        hook.chmod(0o755)
        forge.repositories[name.lower()] = forge.register(self, "R")

    # What a test does. gitea.py has the same.

    def url_for(self, user):
        """A folder that shares everything with the repository, except who its hook takes the pusher for."""
        view = self.forge.folder / "users" / user / f"{self.name}.git"
        if not view.exists():
            view.mkdir(parents=True)
            for name in ("config", "hooks", "objects", "protected", "refs"):
                (view / name).symlink_to(self.folder / name)
            (view / "HEAD").write_text("ref: refs/heads/main\n")
            (view / "pusher").write_text(f"{user}\n")
        return str(view)

    def wait_for_first_push(self):
        """Here a push takes effect at once."""

    def fork(self):
        fork = Repository(self.forge, f"author/{self.name.partition('/')[2]}", ["author"])
        fork._git("fetch", "--quiet", self.folder, "refs/heads/*:refs/heads/*", check=False)  # may be empty
        self.forks[fork.owner] = fork
        return fork

    def protect(self, branch):
        """Nobody may push to it, and a pull request needs one approval."""
        self.protected.add(branch)
        (self.folder / "protected").write_text("".join(f"refs/heads/{each}\n" for each in self.protected))

    def issue(self, title, body, by="outsider"):
        with self.forge.lock:
            return self.add(Issue, "I", author=by, title=title, body=body).number

    def comment(self, number, body, by="reviewer"):
        comment = self.forge.register(SimpleNamespace(author=by, body=body, created=now()), "IC")
        self.issues[number].comments.append(comment)
        self.issues[number].updated = now()

    def comments(self, number):
        return [{"author": each.author, "body": each.body} for each in self.issues[number].comments]

    def review(self, number, state, body="", lines=(), by="reviewer", commit=None):
        with self.forge.lock:
            pull = self.current(number)
            review = SimpleNamespace(author=by, state=state, body=body, commit=commit or pull.commit)
            pull.reviews.append(self.forge.register(review, "PRR"))
            for path, line, text in lines:
                thread = SimpleNamespace(pull=pull, review=review, path=path, line=line, resolved=False)
                thread.hunk = self._hunk(pull, review.commit, path, line)
                thread.comments = [self.forge.register(SimpleNamespace(review=review, body=text), "PRRC")]
                thread.lines = {review.commit: line}
                pull.threads.append(self.forge.register(thread, "PRRT"))
            if state != "pending":
                pull.updated = now()

    def reply(self, number, body, by="reviewer"):
        """Adds to the last thread. As on GitHub, a reply is in a review of its own."""
        with self.forge.lock:
            self.review(number, "commented", by=by)
            pull = self.issues[number]
            comment = SimpleNamespace(review=pull.reviews[-1], body=body)
            pull.threads[-1].comments.append(self.forge.register(comment, "PRRC"))

    def resolve(self, number):
        for thread in self.issues[number].threads:
            thread.resolved = thread.review.state != "pending"

    def status(self, commit, name, state, description=""):
        with self.forge.lock:
            self.statuses.setdefault(commit, {})[name] = state, description

    def job(self, commit, name, state, log=""):
        """Ends the job, or runs it again if it has ended."""
        with self.forge.lock:
            for job in self.jobs:
                if (job.commit, job.name, job.state) == (commit, name, "pending"):
                    job.state, job.log = state, log
                    return
            job = SimpleNamespace(commit=commit, name=name, state=state, log=log)
            self.jobs.append(self.forge.register(job, "CR"))

    def merge(self, number, squash=False):
        with self.forge.lock:
            pull = self.current(number)
            assert pull.state == "open" and pull.merged_tree and not pull.draft, "It cannot be merged."
            parents = ["-p", pull.base_commit]
            if not squash:
                parents += ["-p", pull.commit]
            commit = self._git("commit-tree", *parents, "-m", f"{pull.title} (#{number})", pull.merged_tree)
            self._git("update-ref", f"refs/heads/{pull.base}", commit, pull.base_commit)
            pull.state, pull.updated = "merged", now()

    def close(self, number):
        issue = self.current(number)
        issue.state, issue.updated = "closed", now()

    def pulls(self):
        keys = ("number", "title", "body", "state", "draft", "head", "base", "commit")
        return [
            {key: getattr(pull, key) for key in keys} | {"head_repo": pull.head_repository.name}
            for pull in self.current_pulls()
        ]

    # What the API uses.

    def add(self, kind, prefix, **fields):
        number = len(self.issues) + 1
        self.issues[number] = self.forge.register(kind(self, number, **fields), prefix)
        return self.current(number)

    def tip(self, branch):
        path = self.folder / "refs/heads" / branch
        return path.read_text().strip() if path.is_file() else None

    def lacks(self, branch, source, commit):
        """Whether `commit`, of the repository `source`, would add anything to the branch."""
        if source is not self:
            self._git("fetch", "--quiet", source.folder, commit)
        return self._git("rev-list", "-1", commit, f"^{self.tip(branch)}") != ""

    def current(self, number):
        """An issue, or a pull request after what has been pushed since the last look."""
        with self.forge.lock:
            pull = self.issues.get(number)
            if not isinstance(pull, Pull) or pull.state != "open":
                return pull
            head, base = pull.head_repository.tip(pull.head), self.tip(pull.base)
            if not head or not base:
                pull.state, pull.updated = "closed", now()
            elif (head, base) != (pull.commit, pull.base_commit):
                if not self.lacks(pull.base, pull.head_repository, head):
                    pull.state, pull.updated = "merged" if head == pull.commit else "closed", now()
                if head != pull.commit:
                    self._git("update-ref", f"refs/pull/{number}/head", head)
                    pull.updated = now()
                pull.commit, pull.base_commit = head, base
                pull.merged_tree = self._git("merge-tree", "--write-tree", base, head, check=False)
            return pull

    def current_pulls(self):
        with self.forge.lock:
            return [self.current(number) for number, each in self.issues.items() if isinstance(each, Pull)]

    def line_now(self, thread):
        """Where a thread's line is in the last commit, or None if it has been changed."""
        commit = thread.pull.commit
        if commit not in thread.lines:
            line = thread.line
            for hunk in _HUNK.finditer(
                self._git("diff", "-U0", thread.review.commit, commit, "--", thread.path)
            ):
                start, removed, _, added = map(int, hunk.groups("1"))
                if start <= thread.line < start + removed:
                    line = None
                    break
                if start < thread.line:
                    line += added - removed
            thread.lines[commit] = line
        return thread.lines[commit]

    def _hunk(self, pull, commit, path, line):
        """The hunk up to this line. For a line outside the diff, the lines before it."""
        diff = self._git("diff", f"{pull.base_commit}...{commit}", "--", path)
        for hunk in _HUNK.finditer(diff):
            _, _, start, length = map(int, hunk.groups("1"))
            if start <= line < start + length:
                rows = diff[hunk.start() :].split("\n")
                kept = [index for index, row in enumerate(rows) if row[:1] in (" ", "+")]
                return "\n".join(rows[: kept[line - start] + 1])
        rows = self._git("show", f"{commit}:{path}").split("\n")[:line][-4:]
        span = f"{line - len(rows) + 1},{len(rows)}"
        return "\n ".join([f"@@ -{span} +{span} @@", *rows])

    def _git(self, *arguments, check=True):
        """Its output, or None after a failure."""
        argv = ["git", "--git-dir", self.folder, *arguments]
        done = subprocess.run(argv, env=_GIT_ENVIRONMENT, cwd=self.folder, capture_output=True)
        assert done.returncode == 0 or not check, done.stderr
        return None if done.returncode else done.stdout.decode(errors="replace").removesuffix("\n")
