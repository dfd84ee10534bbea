"""A diff as a list of files, each of which can be read by itself later, as it was then."""

import fnmatch
import os
import re
from collections.abc import AsyncGenerator, Iterable

from orca_machine.git import packs, work_trees
from orca_machine.git.diffs import Compared
from orca_machine.git.run import Git, readable
from orca_proto.v1.code_pb2 import BlobPair, ChangedFile, ChangeListing, ChangeRequest

# About 1 MB on the way to a page. Nobody reviews more.
MOST_FILES = 5000
_READ_BYTES = 64 << 10
_GENERATED_NAMES = (
    *("*.lock", "*.lockb", "*.lockfile", "*-lock.json", "*-lock.yaml", "*.lock.json", "*.lock.hcl"),
    *("npm-shrinkwrap.json", "go.sum", "go.work.sum", "Package.resolved", "pylock.toml", "pylock.*.toml"),
    *("*.min.js", "*.min.css", "*.js.map", "*.css.map", "*_pb2.py", "*_pb2.pyi", "*_pb2_grpc.py", "*.pb.go"),
)
_GENERATED = re.compile("|".join(map(fnmatch.translate, _GENERATED_NAMES)))
_ATTRIBUTE = "linguist-generated"


async def listing(repositories: Iterable[Compared]) -> ChangeListing:
    files = [file for each in repositories for file in await _files(each)]
    files.sort(key=lambda file: file.generated)
    return ChangeListing(
        files=files[:MOST_FILES],
        count=len(files),
        added=sum(file.added for file in files),
        removed=sum(file.removed for file in files),
    )


async def _files(compared: Compared) -> list[ChangedFile]:
    options = ("-r", "--raw", "--numstat", "--no-abbrev", "--find-renames", "--ignore-submodules=none")
    entries = iter(await compared.git.entries("diff-tree", *options, compared.base, compared.commit))
    files: dict[str, ChangedFile] = {}
    for entry in entries:  # first a raw entry for each file, and then its counts
        if entry.startswith(":"):
            *facts, status = entry[1:].split()
            old_mode, new_mode, before, after = (each if each.strip("0") else "" for each in facts)
            old_path = readable(compared.prefix + next(entries)) if status.startswith("R") else ""
            path = next(entries)
            files[path] = ChangedFile(
                path=readable(compared.prefix + path),
                old_path=old_path,
                old_mode=old_mode,
                new_mode=new_mode,
                blobs=BlobPair(project=compared.project, before=before, after=after),
                generated=bool(_GENERATED.match(os.path.basename(path))),
            )
            continue
        added, removed, path = entry.split("\t", 2)
        if not path:  # a rename, whose two paths follow
            _, path = next(entries), next(entries)
        if added != "-":
            files[path].added, files[path].removed = int(added), int(removed)
    for path, is_generated in (await _marked(compared, list(files))).items():
        files[path].generated = is_generated
    return list(files.values())


async def _marked(compared: Compared, paths: list[str]) -> dict[str, bool]:
    """By the attributes of where the diff starts, so that a change cannot fold itself away."""
    git, start = compared.git, compared.base
    if not paths or not await git.succeeds("grep", "-q", _ATTRIBUTE, start, "--", ":(glob)**/.gitattributes"):
        return {}
    async with work_trees.with_rules_of(git, start, ".gitattributes") as rules:
        answer = await rules("check-attr", "-z", "--stdin", _ATTRIBUTE, stdin=os.fsencode("\0".join(paths)))
    words = answer.split("\0")
    values = zip(words[::3], words[2::3], strict=False)
    return {path: value in ("set", "true") for path, value in values if value != "unspecified"}


async def hunks(bare: Git, request: ChangeRequest) -> AsyncGenerator[bytes, None]:
    """Git's patch between the two. An id has to be whole and a blob's, so none can be guessed."""
    blobs = [
        f"{packs.commit_id(each)}^{{blob}}" if each else await bare("hash-object", "-w", "--stdin")
        for each in (request.blobs.before, request.blobs.after)
    ]
    options = ("--no-color", "--no-ext-diff", "--no-textconv", "--text", f"--unified={request.context}")
    # As diff-tree has them, whatever the user's config says, so that the lines agree with the counts.
    plain = bare.using("diff.algorithm=myers", "diff.suppressBlankEmpty=false", "diff.interHunkContext=0")
    async with plain.streaming("diff", *options, *blobs) as program:
        while data := await program.stdout.read(_READ_BYTES):
            yield data
