"""What a job does, as a shell script that also records each blob that it writes.

1. Whoever changes a path comes after everyone who has changed it before. So a merge is clean, and the same in
   any order. The shared file, the union file and a deliberate conflict are the exceptions.
2. A job never overwrites a version of its own that git does not hold. So all that it records has to survive.
"""

import os
import shlex

from tests.differential.repository import (
    FILES,
    ODD_NAMES,
    REJECTED,
    SHARED_FILE,
    SUBMODULE,
    UNION_FILE,
    Shape,
)

# The script's argument is where its record goes.
_PRELUDE = """set -e
record=$1
wrote() { git hash-object -- "$@" >>"$record.blobs"; printf '%s\\0' "$@" >>"$record.paths"; }
commit() { git add -- "$1"; git commit -q -m "Change $1" -- "$1"; }
"""
# Git handles a pack of 100 objects or more in another way than a smaller one.
_MANY_FILES = (100, 160)
# Far enough apart for git to merge changes to both.
_LINE_GAP = 8


def read_record(record):
    """The path of each blob that the script wrote, by the blob's id."""
    if not record.with_suffix(".paths").exists():
        return {}
    paths = os.fsdecode(record.with_suffix(".paths").read_bytes()).split("\0")[:-1]
    blobs = record.with_suffix(".blobs").read_text().split()
    return {blob: path.removeprefix("./") for blob, path in zip(blobs, paths, strict=False)}


def _quoted(path):
    return shlex.quote(f"./{path}")


class Paths:
    """Who changed each path last. None stands for the repository's own history."""

    def __init__(self, shapes):
        self.files = dict.fromkeys(FILES + (ODD_NAMES if Shape.ODD_NAMES in shapes else []))
        self.submodule = None


class Script:
    """Each public method adds one step."""

    def __init__(self, dice, seed, name, shapes, paths, ancestors=()):
        self.name = name
        self.steps = []
        # Files whose changes git has been told to overlook, and repositories inside the worktree.
        self.hidden, self.nested = [], []
        self._dice, self._seed, self._shapes, self._paths = dice, seed, shapes, paths
        self._ancestors = set(ancestors)
        self._lines = []
        self._count = 0

    def __bytes__(self):
        return os.fsencode(_PRELUDE + "".join(f"{line}\n" for line in self._lines))

    def add(self, step, *arguments):
        before = len(self._lines)
        step(self, *arguments)
        if len(self._lines) > before:  # some need a shape that the repository lacks
            self.steps.append(step.__name__)

    def _unique(self):
        self._count += 1
        return f"{self.name}-{self._count}"

    def _write(self, path, redirection=">"):
        if folder := os.path.dirname(path):
            self._lines.append(f"[ -d {folder} ] || mkdir -p {folder}")
        self._lines.append(f"echo {self._seed} {self._unique()} {redirection}{_quoted(path)}")
        self._lines.append(f"wrote {_quoted(path)}")
        return path

    def _take(self, choices=None):
        """A file that exists, and that nobody changes at the same time."""
        files = self._paths.files
        free = [path for path in choices or files if files.get(path, self.name) in {None, *self._ancestors}]
        made = [path for path in free if files[path]]
        path = self._dice.choice(made if made and self._dice.random() < 0.7 else free)
        files[path] = self.name
        return path

    def _commit_new_file(self):
        self._lines.append(f"commit {self._write(f'{self._unique()}.txt')}")

    def _takes_submodule(self):
        if Shape.SUBMODULE not in self._shapes or self._paths.submodule not in {None, *self._ancestors}:
            return False
        self._paths.submodule = self.name
        return True

    def new_file(self):
        folder = self._dice.choice(["src", "docs", f"new/{self.name}"])
        self._paths.files[self._write(f"{folder}/{self._unique()}.txt")] = self.name

    def lasting_file(self):
        """Nobody else changes it, so no result is empty."""
        self._write(f"{self.name}.txt")

    def many_files(self):
        folder, count = f"many/{self._unique()}", self._dice.randint(*_MANY_FILES)
        self._lines += [
            f"mkdir -p {folder}",
            f"for n in $(seq {count}); do echo {self._seed} {folder} $n >{folder}/$n; done",
            f"wrote {folder}/*",
        ]

    def odd_file(self):
        self._write(f"{self._dice.choice(ODD_NAMES)} {self._unique()}")

    def crlf_file(self):
        path = f"{self._unique()}.bat"
        self._lines += [f"printf '{self._seed} {path}\\r\\n' >{path}", f"wrote {path}"]

    def symlink(self):
        self._lines.append(f"ln -s {self._dice.choice([SHARED_FILE, 'src', 'nowhere'])} {self._unique()}")

    def edit(self):
        self._write(self._take(), ">>")

    def edit_in_cone(self):
        self._write(self._take([path for path in FILES if path.startswith("src/")]), ">>")

    def make_executable(self):
        self._lines.append(f"chmod +x {_quoted(self._take())}")

    def delete(self):
        path = self._take()
        del self._paths.files[path]
        self._lines.append(f"rm {_quoted(path)}")

    def delete_what_needs_made(self):
        for path in [path for path, owner in self._paths.files.items() if owner in self._ancestors]:
            del self._paths.files[path]
            self._lines.append(f"rm {_quoted(path)}")

    def rename(self):
        old, new = self._take(FILES), f"lib/{self._unique()}.txt"
        del self._paths.files[old]
        self._paths.files[new] = self.name
        self._lines.append(f"mv {old} {new}")

    def edit_shared_file(self, number):
        line = 1 + number * _LINE_GAP
        self._lines += [
            f"sed -i '{line}s/$/ {self._seed} {self.name}/' {SHARED_FILE}",
            f"wrote {SHARED_FILE}",
        ]

    def edit_union_file(self):
        self._write(UNION_FILE, ">>")

    def conflict(self):
        self._write("conflict.txt")

    def ignored_file(self):
        """It is an ordinary file in a repository that lacks the rule."""
        self._write(self._dice.choice(["out/{}.bin", "{}.private", "{}.mine"]).format(self._unique()))

    def list_refs(self):
        self._lines.append(f"git for-each-ref 'refs/tags/v*' 'refs/remotes/*/[mt]*' >{self._unique()}.refs")

    def try_the_hook(self):
        if Shape.HOOK in self._shapes:
            self._lines += [
                f"echo no >{REJECTED}; git add {REJECTED}",
                f"git commit -q -m Rejected -- {REJECTED} && echo >{self.name}.no-hook-ran",
                f"git rm -qf {REJECTED}",
            ]

    def commit_all(self):
        self._lines.append("git add -A; git commit -q --allow-empty -m Work")

    def amend(self):
        path = self._write(f"{self._unique()}.txt")
        self._lines.append(f"commit {path}")
        self._write(path)
        self._lines.append(f"git commit -q --amend -m Amended -- {path}")

    def side_branch(self):
        self._lines.append(f"git checkout -q -b side-{self._unique()}")
        self._commit_new_file()
        self._lines.append("git checkout -q -")

    def detached_commit(self):
        self._lines.append("git checkout -q --detach")
        self._commit_new_file()
        self._lines.append("git checkout -q -")

    def tag(self):
        self._lines.append("git checkout -q --detach")
        self._commit_new_file()
        flags = self._dice.choice(["", "-m Tag"])
        self._lines += [f"git tag {flags} tag-{self._unique()}", "git checkout -q -"]

    def stash(self):
        self._lines.append(f"git stash push -q -- {self._write(self._take(FILES), '>>')}")

    def edit_submodule(self):
        if self._takes_submodule():
            self._write(f"{SUBMODULE}/code.txt", ">>")
            self._write(f"{SUBMODULE}/{self._unique()}.txt")

    def commit_in_submodule(self):
        if self._takes_submodule():
            self._write(f"{SUBMODULE}/code.txt", ">>")
            self._lines.append(f"git -C {SUBMODULE} commit -q -a -m Work")

    def staged_version(self):
        path = self._write(f"{self._unique()}.txt")
        self._lines.append(f"git add {path}")
        self._write(path)

    def hidden_edit(self):
        path = self._take(FILES)
        self.hidden.append(path)
        flag = self._dice.choice(["--assume-unchanged", "--skip-worktree"])
        self._lines.append(f"git update-index {flag} {path}")
        self._write(path, ">>")

    def nested_repository(self):
        self.nested.append(folder := f"pkg-{self._unique()}")
        self._lines.append(f"git init -q --object-format=$(git rev-parse --show-object-format) {folder}")
        self._write(f"{folder}/{self._unique()}.txt")
        identity = "-c user.name=Job -c user.email=job@example.invalid"
        self._lines.append(f"git -C {folder} add -A; git -C {folder} {identity} commit -q -m Work")

    def end_detached(self):
        self._lines.append("git checkout -q --detach")
        self._commit_new_file()

    def malformed_commit(self):
        """Its time zone fails git's strict checks."""
        who = "Job <job@example.invalid> 1700000000 +12"
        text = f"tree %s\\nparent %s\\nauthor {who}\\ncommitter {who}\\n\\nMalformed\\n"
        store = "git hash-object -t commit -w --literally --stdin"
        self._lines.append(
            f"git update-ref HEAD $(printf '{text}' $(git rev-parse HEAD^{{tree}} HEAD) | {store})"
        )

    def commit_nested_repository(self):
        self.nested_repository()
        self._lines.append(f"commit {self.nested[-1]}")

    def commit_ignored_file(self):
        path = self._write(f"out/{self._unique()}.bin")
        self._lines.append(f"git add -f {path}; git commit -q -m Forced -- {path}")

    def drop_needs(self):
        self._lines.append("git checkout -q -b afresh main")
