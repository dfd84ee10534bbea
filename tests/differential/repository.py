"""The user's repository, in the shapes that a case asks for."""

import os
import shutil
from enum import Enum, auto

from tests.differential.git import git, version
from tests.lab.sshd import new_key


class Shape(Enum):
    TAGS = auto()
    REMOTE = auto()
    GITIGNORE = auto()
    INFO_EXCLUDE = auto()
    EXCLUDES_FILE = auto()
    ATTRIBUTES = auto()
    ODD_NAMES = auto()
    SUBMODULE = auto()
    SPARSE = auto()
    SHALLOW = auto()
    BLOBLESS = auto()
    SHA256 = auto()
    HOOK = auto()
    SIGNING = auto()


# A sparse checkout has `src`, and the files at the top.
FILES = [
    f"{folder}/file{number}.txt" for folder in ("src", "src/deep", "docs", "lib") for number in range(30)
]
ODD_NAMES = ["a b", "-dash", "naïve ☃", "quo\"te's", "new\nline", "st*r[1]", "back\\slash", "latin\udce9"]
SUBMODULE = "sub"
# Everyone may change a line of their own in the one, and add a line to the other.
SHARED_FILE, UNION_FILE = "shared.txt", "CHANGES"
SHARED_LINES = 100
# The pre-commit hook rejects a file of this name.
REJECTED = "rejected.txt"
_HOOK = f"#!/bin/sh\n! git diff --cached --name-only --diff-filter=A | grep -qx {REJECTED}\n"
_COMMITS = 4
_FIRST_WITH_SSH_SIGNING = (2, 34)


def _file(path, text, mode="100644"):
    quoted = "".join(f"\\{byte:03o}" for byte in os.fsencode(path))
    return f'M {mode} inline "{quoted}"\ndata {len(os.fsencode(text))}\n{text}\n'


def _who(number):
    return f"Author <author@example.invalid> {1_700_000_000 + number} +0000"


def _commit(number, changes, branch="main"):
    header = f"commit refs/heads/{branch}\nmark :{number}\ncommitter {_who(number)}\ndata 7\nChange\n"
    return header + "".join(changes)


def _import(folder, shapes, stream):
    folder.mkdir()
    hashing = "sha256" if Shape.SHA256 in shapes else "sha1"
    git(folder, "init", "--bare", "--template=", "--initial-branch=main", f"--object-format={hashing}")
    git(folder, "fast-import", "--quiet", stdin=os.fsencode(stream))
    with (folder / "config").open("a") as config:
        config.write("[uploadpack]\nallowFilter = true\nallowAnySHA1InWant = true\n")


def _first_files(folder, seed, shapes):
    for path in FILES:
        yield _file(path, f"{seed} {path}\n")
    yield _file(SHARED_FILE, "".join(f"line {number}\n" for number in range(1, SHARED_LINES + 1)))
    yield _file(UNION_FILE, "Changes\n")
    yield _file("run.sh", "#!/bin/sh\n", "100755")
    yield _file("run.bat", "echo one\necho two\n")
    yield _file("link", SHARED_FILE, "120000")
    if Shape.GITIGNORE in shapes:
        yield _file(".gitignore", "out/\n")
    if Shape.ATTRIBUTES in shapes:
        yield _file(".gitattributes", f"{UNION_FILE} merge=union\n*.bat text eol=crlf\n")
    if Shape.ODD_NAMES in shapes:
        for number, name in enumerate(ODD_NAMES):
            yield _file(name, f"{seed} odd {number}\n")
    if Shape.SUBMODULE in shapes:
        upstream = folder / "sub.git"
        _import(upstream, shapes, _commit(1, [_file("code.txt", f"{seed} submodule\n")]))
        yield _file(".gitmodules", f'[submodule "{SUBMODULE}"]\npath = {SUBMODULE}\nurl = {upstream}\n')
        yield f"M 160000 {git(upstream, 'rev-parse', 'main')} {SUBMODULE}\n"


def _history(folder, seed, shapes):
    yield _commit(1, _first_files(folder, seed, shapes))
    for number in range(2, _COMMITS + 1):
        yield _commit(number, [_file(path, f"{seed} {path} {number}\n") for path in FILES[number::4]])
    yield _commit(_COMMITS + 1, ["from :2\n", _file("topic.txt", f"{seed} topic\n")], "topic")
    if Shape.TAGS in shapes:
        yield f"tag v1\nfrom :{_COMMITS - 1}\ntagger {_who(0)}\ndata 3\nv1\n"
        yield f"reset refs/tags/v2\nfrom :{_COMMITS}\n"


def _clone(folder, shapes):
    home = folder / "home"
    flags = []
    if Shape.SHALLOW in shapes:
        flags.append("--depth=2")
    if Shape.BLOBLESS in shapes:
        flags.append("--filter=blob:none")
    source = (folder / "upstream.git").as_uri() if flags else "upstream.git"
    git(folder, "clone", "--quiet", "--template=", *flags, source, home)
    if not shapes & {Shape.REMOTE, Shape.BLOBLESS}:
        git(home, "remote", "remove", "origin")
    if Shape.SUBMODULE in shapes:
        git(home, "-c", "protocol.file.allow=always", "submodule", "--quiet", "update", "--init")
    return home


def _add_rules(home, shapes):
    for name in ("info", "hooks"):
        (home / ".git" / name).mkdir(exist_ok=True)
    if Shape.INFO_EXCLUDE in shapes:
        (home / ".git/info/exclude").write_text("*.private\n")
    if Shape.EXCLUDES_FILE in shapes:
        (home.parent / "excludes").write_text("*.mine\n")
        git(home, "config", "core.excludesFile", home.parent / "excludes")
    if Shape.HOOK in shapes:
        (home / ".git/hooks/pre-commit").write_text(_HOOK)
        (home / ".git/hooks/pre-commit").chmod(0o755)


def signs(home, shapes):
    return Shape.SIGNING in shapes and version(home) >= _FIRST_WITH_SSH_SIGNING


def build(folder, seed, shapes):
    """Returns the user's checkout, and a copy for plain git that is not sparse and does not sign."""
    _import(folder / "upstream.git", shapes, "".join(_history(folder, seed, shapes)))
    home = _clone(folder, shapes)
    _add_rules(home, shapes)
    copy = shutil.copytree(home, folder / "plain", symlinks=True)
    if Shape.SPARSE in shapes:
        git(home, "sparse-checkout", "init", "--cone")
        git(home, "sparse-checkout", "set", "src")
    if signs(home, shapes):
        new_key(folder / "key")
        with (home / ".git/config").open("a") as config:
            config.write(
                f"[gpg]\nformat = ssh\n[commit]\ngpgsign = true\n[user]\nsigningKey = {folder}/key\n"
            )
    return home, copy
