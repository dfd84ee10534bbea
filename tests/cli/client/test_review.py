"""Review at home: `diff` with paths and two jobs, and `review`."""

from pathlib import Path

import pytest

from orca_fleet.client import review_file

PATCH = """\
# A heading

diff --git a/app b/app
--- a/app
+++ b/app
@@ -7,4 +7,4 @@ def f():
 one
\x20
--- two
+++ 2
 three
\\ No newline at end of file
diff --git "a/caf\\303\\251 x" "b/caf\\303\\251 x"
new file mode 100644
Binary files /dev/null and "b/caf\\303\\251 x" differ
"""
TYPED = [
    ("", 0, "", False, "In general"),
    ("app", 7, "one", False, "- a list\n\n+ and more"),
    ("app", 9, "-- two", True, "Keep it"),
    ("app", 10, "three", False, "At the end"),
    ("café x", 0, "", False, "Why?"),
]


def typed_in(patch):
    under = {
        "# A heading": 0,
        " one": 1,
        "--- two": 2,
        "\\ No newline at end of file": 3,
        "new file mode 100644": 4,
    }
    return "".join(
        f"{line}\n" + (f"{TYPED[under[line]][4]}\n" if line in under else "") for line in patch.splitlines()
    )


def read(edited):
    found = review_file.comments(PATCH, edited)
    return [(each.path, each.line, each.code, each.removed, each.text) for each in found]


@pytest.mark.parametrize(
    "saved",
    [
        str,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        str.rstrip,
        lambda text: text.replace("\n \n", "\n\n"),
    ],
    ids=["as it is", "BOM and CRLF", "no last line end", "ends of lines stripped"],
)
def test_comments_belong_to_the_line_above_them_however_the_editor_saves(saved):
    assert read(saved(typed_in(PATCH))) == TYPED and read(saved(PATCH)) == []


def test_lines_may_be_deleted_and_a_comment_may_follow_on_its_line():
    edited = (
        PATCH.replace(" one\n \n", "")
        .replace("+++ 2\n", "+++ 2   why?\n")
        .replace(" three\n", " three\nNo\n")
    )

    assert read(edited) == [("app", 9, "++ 2", False, "why?"), ("app", 10, "three", False, "No")]


def test_a_line_that_is_edited_in_place_is_a_comment_on_that_line():
    assert read(PATCH.replace("+++ 2\n", "+++ 3\n")) == [("app", 9, "++ 2", False, "Change it to: ++ 3")]


def test_diff_takes_paths_and_compares_two_jobs_as_git_does(lab, desk):
    lab.repository({"src/a": "1\n", "docs/b": "1\n"})
    desk.work("one", "echo 2 >src/a; echo 2 >docs/b; echo x >'src/[new]'")
    desk.work("two", "echo 3 >src/a; echo 2 >docs/b; git commit -qam Two")
    desk.fleet.pull("one", "two")

    for ours, gits in [
        (["one", "--", "a", "../docs"], ["main", "orca/one", "--", "a", "../docs"]),
        (["one", "two"], ["orca/one", "orca/two"]),
        (["two", "one", "--", ".", ":!a"], ["orca/two", "orca/one", "--", ".", ":!a"]),
    ]:
        shown = lab.cli("diff", *ours, cwd=lab.cwd / "src").out.strip()
        assert shown and shown == lab.git("diff", *gits, cwd=lab.cwd / "src")
    assert "after --" in lab.error("diff", "one", "docs", status=2)["hint"]
    assert "not in the repository" in lab.error("diff", "one", "--", "..", status=2)["message"]


def test_a_review_is_one_prompt_and_the_next_shows_only_what_has_changed_since(lab, planner):
    lab.commit({"app": "one\ntwo\n", "other": "same\n"})
    planner.run("a", "RUN echo @three >>app; echo x >new")
    planner.fleet.wait("a")
    seen = lab.laptop / "seen"
    editor = {"EDITOR": "sed -i -e '/^+@three/a Shout it' -e '/^+x/a Drop it:\\nRUN rm new'"}

    lab.cli("review", "a", env={"EDITOR": "true"})
    lab.cli("review", "a", "--", "app", env={"EDITOR": "touch"})
    assert [each.path for each in planner.fleet.diff("a", since_review=True).files] == ["new"]

    done = lab.cli("review", "a", "--all", "--wait", env=editor)

    (prompt,) = planner.told("a")[1:]
    assert "On app:3, the line:\n> \\@three\nShout it\n\nOn new:1, the line:\n> x\nDrop it:" in prompt
    assert "1 file changed, +0 -1" in done.out
    lab.commit({"upstream": "x\n"})
    lab.cli("sync", "a")
    lab.cli("review", "a", env={"EDITOR": f"sh -c 'cp $0 {seen}; touch $0'"})
    assert "deleted file" in seen.read_text() and "three" not in seen.read_text()
    assert "upstream" not in seen.read_text() and len(planner.told("a")) == 2
    assert "nothing since your last review" in lab.cli("review", "a", env=editor).err

    assert "no line 9 in other" in lab.error("review", "a", "--comment", "other:9:x", status=2)["message"]
    lab.cli("review", "a", "--comment", "other:1:Change: this too", "--comment", "./app:2:And this", "--wait")
    assert (
        "On other:1, the line:\n> same\nChange: this too\n\nOn app:2, the line:\n> two"
        in planner.told("a")[2]
    )
    failed = lab.error(
        "review",
        "a",
        "--all",
        status=1,
        env={"EDITOR": "sh -c 'echo Mine >>$0; exit 1'", "TMPDIR": str(lab.laptop)},
    )
    assert Path(failed["hint"].split()[-1].removesuffix(".")).read_text().endswith("Mine\n")
