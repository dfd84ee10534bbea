"""Looking up refs and objects with pygit2. All of it blocks, and own_git.py says where it may be used.

The answers are git's. Commits are parsed here, because libgit2 refuses malformed ones that git accepts.
"""

import contextlib
import os
import re
import ssl
from collections.abc import Iterator, Sequence
from pathlib import Path

from orca_machine.git.run import Commit
from orca_proto.errors import Code, FleetError

# pygit2 loads TLS certificates as it is imported, and fails if Python knows of none. We fetch nothing.
_NO_CERTIFICATES = ssl.get_default_verify_paths()._replace(cafile=None, capath="/")  # type: ignore[arg-type]
_default_paths, ssl.get_default_verify_paths = ssl.get_default_verify_paths, lambda: _NO_CERTIFICATES
try:
    import pygit2
    from pygit2.enums import ConfigLevel, ObjectType, Option, RepositoryOpenFlag
finally:
    ssl.get_default_verify_paths = _default_paths

# No lookup depends on the user's config, or on who owns the folder, so neither may fail one.
for _level in (ConfigLevel.SYSTEM, ConfigLevel.XDG, ConfigLevel.GLOBAL):
    pygit2.settings.search_path[_level] = ""
pygit2.option(Option.SET_OWNER_VALIDATION, False)

_OPEN_FLAGS = RepositoryOpenFlag.NO_SEARCH | RepositoryOpenFlag.NO_DOTGIT | RepositoryOpenFlag.BARE
_OBJECT_ID = re.compile(r"[0-9a-f]{40}")
_UNREADABLE = (pygit2.GitError, KeyError, OSError, ValueError)
# As in git.
_MOST_SYMBOLIC_REFS = 5


class Lookups:
    def __init__(self, repository: pygit2.Repository) -> None:
        self._repository = repository

    def branch(self) -> str | None:
        name, _ = self._follow("HEAD")
        return None if name == "HEAD" else name.removeprefix("refs/heads/")

    def commit(self, revision: str) -> Commit | None:
        """Follows tags."""
        target = revision if _OBJECT_ID.fullmatch(revision) else self._follow(revision)[1]
        while target and self._repository.odb.exists(target):
            kind, content = self._repository.odb.read(target)
            if kind not in (ObjectType.COMMIT, ObjectType.TAG):
                break
            header = content.partition(b"\n\n")[0].decode(errors="replace")
            first_value = header.split()[1]  # a commit's tree, or a tag's object
            if kind == ObjectType.COMMIT:
                date = re.search(r"^committer .*> +(\d+) +[-+]\d", header, re.MULTILINE)
                return Commit(target, first_value, date[1] if date else "")
            target = first_value
        return None

    def present(self, ids: Sequence[str]) -> list[str]:
        return [each for each in ids if _OBJECT_ID.fullmatch(each) and self._repository.odb.exists(each)]

    def _follow(self, name: str) -> tuple[str, str | None]:
        """The ref that `name` leads to, and its object."""
        try:
            for _ in range(_MOST_SYMBOLIC_REFS):
                target = self._repository.references[name].raw_target
                if isinstance(target, pygit2.Oid):
                    return name, str(target)
                name = os.fsdecode(target)
        except (KeyError, pygit2.InvalidSpecError):
            pass
        except pygit2.GitError as error:
            # Git ignores one damaged ref. Any other failure says nothing of whether the ref exists.
            if "corrupted loose reference" not in str(error):
                raise
        return name, None


@contextlib.contextmanager
def opened(folder: Path) -> Iterator[Lookups]:
    """For one read, so that nothing stale is cached, and no pack stays open that git may delete."""
    try:
        repository = pygit2.Repository(str(folder), _OPEN_FLAGS)
        try:
            yield Lookups(repository)
        finally:
            repository.free()
    except _UNREADABLE as error:
        raise FleetError(Code.FAILED, f"the repository {folder} cannot be read: {error}") from None
