"""Commit hooks find what they would find in the checkout, and leave the checkout alone."""

import subprocess
import sys

from tests.lab.repositories import commit, hook
from tests.lab.waiting import eventually


def pre_commit(lab, script):
    hook(lab.cwd / ".git/hooks", "pre-commit", f"set -e\n{script}")


def test_a_hook_finds_the_branch_the_tags_the_submodules_and_its_own_folder(lab, desk, library):
    lab.git("switch", "--quiet", "--create", "feature/x")
    lab.git("tag", "v1")
    desk.work("job", "echo new > lib/code")
    hook(lab.cwd / ".git/hooks", "facts", "git branch --show-current; git describe --tags; cat lib/code")
    pre_commit(lab, f".git/hooks/facts > {lab.laptop}/facts; git -C lib status --short >> {lab.laptop}/facts")

    desk.fleet.merge("job")

    assert (lab.laptop / "facts").read_text().split() == ["feature/x", "v1", "new"]


def test_a_hook_tests_the_commit_through_an_editable_install_and_harms_no_ignored_file(lab, desk):
    lab.repository({".gitignore": ".venv\ndist\n", "src/demo.py": "GOOD = True\n"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", lab.cwd / ".venv"], check=True)
    (site,) = lab.cwd.glob(".venv/lib/*/site-packages")
    desk.write({"demo.pth": f"{lab.cwd}/src\n", "tool/__init__.py": "", "old/__init__.py": ""}, site)
    desk.write({"dist/mine": "mine"})
    desk.work("bad", "echo 'GOOD = False' > src/demo.py")
    desk.work("good", "touch more")
    check = ".venv/bin/python -BI -c 'import demo, tool; assert demo.GOOD'"
    pre_commit(lab, f"echo built > dist/mine; rm -r .venv/lib/*/site-packages/old; {check}")
    before = desk.state()

    assert "AssertionError" in desk.refusal("merge", "bad").message and desk.state() == before
    desk.fleet.merge("good")

    assert desk.read("dist/mine") == "mine" and (site / "old/__init__.py").exists()


def test_a_formatter_that_fails_once_it_has_changed_a_file_is_run_again(lab, desk):
    lab.repository()
    desk.work("job", f"{commit('code', 'lower')}; {commit('other')}")
    pre_commit(lab, "if grep -q lower code; then echo UPPER > code; exit 1; fi")

    desk.fleet.merge("job")

    assert lab.git("show", "HEAD^:code", "HEAD:code").split() == ["UPPER", "UPPER"]
    assert desk.notices == ["a commit hook has changed code, and then passed"]


def test_a_slow_hook_is_heard_and_what_it_leaves_running_holds_nothing_up(lab, desk):
    lab.repository()
    desk.work("job", "touch new")
    wait = "until [ -e {} ]; do sleep 0.05; done".format
    pre_commit(lab, f"({wait(lab.laptop / 'end')}) &\nprintf 'Go on?'; {wait(lab.laptop / 'go')}")

    merging = lab.background("merge", "job")
    eventually(lambda: b"hook: Go on?" in merging.stderr.readline(), "the hook's question")
    (lab.laptop / "go").touch()

    assert merging.wait() == 0
    (lab.laptop / "end").touch()
