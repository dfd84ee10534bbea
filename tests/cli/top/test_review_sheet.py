"""Where a review's comments belong, on diffs that git has made."""

import subprocess

import pytest

from orca_fleet.views.review import Comment, Place, Sheet, spelled_out


@pytest.fixture
def diff(tmp_path):
    def diff(before, after):
        (tmp_path / "a").mkdir(exist_ok=True)
        (tmp_path / "b").mkdir(exist_ok=True)
        (tmp_path / "a/f.py").write_text(before)
        (tmp_path / "b/f.py").write_text(after)
        argv = ["git", "diff", "--no-index", "--no-prefix", "--no-color", "--no-ext-diff", "a/f.py", "b/f.py"]
        return Sheet.of(subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True).stdout)

    return diff


def test_lines_that_look_like_headings_are_code(diff):
    sheet = diff("-- old\nsame\n", "++ new\nsame")
    assert [(line.kind, line.place.line) for line in sheet.lines if line.kind in ("added", "removed")] == [
        ("removed", 1),
        ("removed", 2),
        ("added", 1),
        ("added", 2),
    ]
    assert [(file.path, file.added, file.removed) for file in sheet.files] == [("f.py", 2, 2)]


def test_what_a_terminal_would_hide_is_spelled_out():
    assert spelled_out("+\tgrößer \x1b]0;hidden\a\u202e\r") == "+\tgrößer \\x1b]0;hidden\\x07\\u202e"


def test_a_comment_follows_its_code_to_the_nearest_line(diff):
    comment = Comment(Place("f.py", 5, False, "pass"), "why?")
    (moved,) = diff("", "pass\na\nb\nc\nd\ne\npass\n").current([comment])
    assert (moved.remark().line, moved.remark().text) == (7, "why?")


def test_a_comment_whose_line_has_gone_is_still_sent_with_its_code(diff):
    comment, sheet = Comment(Place("f.py", 1, False, "gone"), "why?"), diff("gone\n", "other\n")
    assert sheet.find(comment.place) is None
    assert sheet.current([comment])[0].remark().code == "gone"
