"""A diff file by file, held against plain git's."""

import asyncio
import os
import subprocess

import pytest

from orca_fleet import FleetError
from orca_fleet.views import file_diffs
from orca_machine.git import changed_files
from orca_machine.git.diffs import Compared
from orca_machine.git.run import Git
from orca_proto.v1.code_pb2 import BlobPair, ChangeRequest

LONG = "x" * 5000


class Repository:
    def __init__(self, folder):
        self.folder = folder
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "GIT_CONFIG_NOSYSTEM": "1"}
        self.git("init", "--quiet")
        self.bare = Git(folder / ".git", self.env, bare=True)

    def git(self, *arguments):
        argv = ["git", "-c", "user.name=Lab", "-c", "user.email=lab@example.invalid", *arguments]
        return subprocess.check_output(argv, cwd=self.folder, env=self.env).decode(errors="replace")

    def commit(self, files):
        for name, content in files.items():
            path = self.folder / name
            path.parent.mkdir(exist_ok=True)
            path.unlink() if content is None else path.write_bytes(os.fsencode(content))
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", "A change")

    def listing(self):
        return asyncio.run(changed_files.listing([Compared(self.bare, "HEAD^", "HEAD")]))

    def rows(self):
        return {row.path: row for row in map(file_diffs.file_row, self.listing().files)}

    def hunks(self, before, after, **options):
        async def read():
            request = ChangeRequest(blobs=BlobPair(before=before, after=after), context=3)
            return b"".join([part async for part in changed_files.hunks(self.bare, request)])

        return file_diffs.parse(asyncio.run(read()), **options)

    def changed(self, before, after, **options):
        """The lines of one file's change, without its hunks' headings."""
        self.commit({"file": before})
        self.commit({"file": after})
        blobs = self.rows()["file"].blobs
        return [line for line in self.hunks(blobs.before, blobs.after, **options).lines if line.mark != "@"]


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


def test_every_file_is_listed_with_gits_counts_and_generated_ones_come_last(repository):
    text = "".join(f"line {number}\n" for number in range(40))
    attributes = "api/* linguist-generated\nkept.lock -linguist-generated\n"
    repository.commit({".gitattributes": attributes, "old name": text, "gone": "z\n", "run": "a\n"})
    (repository.folder / "run").chmod(0o755)
    (repository.folder / "link").symlink_to("/etc/passwd")
    repository.commit(
        {
            ".gitattributes": f"{attributes}hidden.py linguist-generated\n",
            "a/package-lock.json": "{}\n" * 90_000,
            "api/client.py": "a\n",
            "old name": None,
            "d\u00e9but => fin": f"{text}more\n",
            "gone": None,
            "empty": "",
            "image": "\0",
            "hidden.py": "b\n",
            "kept.lock": "c\n",
            "new\nline\udcff": "d\n",
        }
    )

    listing, rows = repository.listing(), repository.rows()

    total = f"{listing.count} files changed, {listing.added} insertions(+), {listing.removed} deletion(-)"
    assert total == repository.git("diff", "--shortstat", "HEAD^").strip()
    assert [path for path, row in rows.items() if row.folded] == list(rows)[-2:]
    assert list(rows)[-2:] == ["a/package-lock.json", "api/client.py"]
    renamed = rows["d\u00e9but => fin"]
    assert (renamed.status, renamed.old_path, renamed.added) == ("renamed", "old name", 1)
    assert rows["gone"].status == "deleted" and "new\\nline\\xff" in rows
    assert {path: row.notes for path, row in rows.items() if row.notes} == {
        "empty": ["It is empty."],
        "image": ["It is binary, and is not shown."],
        "link": ["It is a link."],
        "run": ["It was a plain file, and is now executable.", "Its content is the same."],
    }
    for row in (each for each in rows.values() if each.blobs and not each.folded):
        marks = [line.mark for line in repository.hunks(row.blobs.before, row.blobs.after).lines]
        assert (marks.count("+"), marks.count("-")) == (row.added, row.removed)


def test_lines_have_their_numbers_and_none_is_taken_for_a_header(repository):
    lines = repository.changed("a\n-- b\n\nc", "a\n++ b\n@@ -1 +1 @@\n\nc\n")
    assert [(line.mark, line.number, line.text) for line in lines] == [
        (" ", 1, "a"),
        ("-", 2, "-- b"),
        ("+", 2, "++ b"),
        ("+", 3, "@@ -1 +1 @@"),
        (" ", 4, ""),
        ("-", 4, "c"),
        ("\\", 0, "No newline at end of file"),
        ("+", 5, "c"),
    ]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (f"{LONG}safe{LONG}", f"{LONG}evil{LONG}"),
        (LONG, f"{LONG}!"),
        ("a", "a\r"),
        ("a b", "a\u00a0b"),
        ("ab", "a\u202eb"),
        ("a", "a\x1b[2K"),
        ("\udcfe", "\udcff"),
    ],
    ids=lambda text: ascii(text[-8:]),
)
def test_two_lines_that_differ_never_look_the_same(repository, before, after):
    removed, added = repository.changed(f"{before}\n", f"{after}\n")
    assert removed.text != added.text and added.text.isprintable()


def test_whatever_is_left_out_is_counted_and_can_be_asked_for(repository):
    (line,) = repository.changed("", f"{LONG}\n")
    assert line.before + len(line.text) + line.after == len(LONG) > len(line.text)
    assert repository.changed("", f"{LONG}\n", whole_lines=True)[0].text == LONG

    for text in ("a\n" * 1200, f"{LONG}\n" * 1200):
        repository.commit({"many": text})
        hunks = repository.hunks("", repository.rows()["many"].blobs.after)
        assert 1 < len(hunks.lines) <= file_diffs.FIRST_LINES and len(hunks.lines) + hunks.more == 1201


def test_only_a_whole_id_of_a_blob_can_be_read(repository):
    repository.commit({"secret": "a\n"})
    for name in ("HEAD:secret", repository.git("rev-parse", "HEAD").strip(), "--output=x"):
        with pytest.raises(FleetError):
            repository.hunks("", name)
