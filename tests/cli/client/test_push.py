"""`push` and `pr` by hand."""

import pytest

from tests.lab import forges, repositories
from tests.lab.files import under
from tests.lab.repositories import LFS_RULE, commit
from tests.lab.tiers import cases


@pytest.fixture
def origin(lab, desk):
    folder = lab.laptop / "origin.git"
    lab.repository({"README": "hello\n", "app": "1\n2\n3\n4\n5\n"})
    lab.git("clone", "--quiet", "--bare", lab.cwd, folder)
    lab.git("remote", "add", "origin", folder)
    return folder


def test_a_push_obeys_the_rules_and_a_repeat_brings_in_what_others_have_pushed(lab, desk, origin):
    tree = desk.work("a", f"{commit('new')}; sed -i s/5/five/ app; echo x >private.env")
    hooks = lab.cwd / ".git/hooks"
    (lab.cwd / ".git/info").mkdir(exist_ok=True)
    (lab.cwd / ".git/info/exclude").write_text("*.env\n")
    repositories.hook(hooks, "commit-msg", 'echo "On: $(git branch --show-current)" >>"$1"')
    repositories.hook(hooks, "pre-push", f"echo ran >>{lab.laptop}/pushes")
    before = desk.state(), desk.state(tree)

    pushed = lab.json("push", "a", "-m", "Spell five")

    assert (pushed["remote"], pushed["branch"]) == ("origin", "orca/a")
    assert lab.git("rev-parse", "orca/a", cwd=origin) == pushed["commit"]
    log = lab.git("log", "--format=%B", "--name-only", "main..orca/a", cwd=origin)
    assert list(filter(None, log.splitlines())) == [
        "Spell five",
        "On: orca/a",
        "app",
        "Add new",
        "On: orca/a",
        "new",
    ]
    assert (desk.state(), desk.state(tree)) == before and not desk.fleet.push("a").changed

    theirs = forges.push_as_another(lab, origin, "orca/a", {"app": "one\n2\n3\n4\nfive\n"})
    desk.write({"more": "x"}, tree)
    desk.fleet.push("a")
    assert lab.git("merge-base", theirs, "orca/a", cwd=origin) == theirs
    assert (tree / "app").read_text().split() == ["one", "2", "3", "4", "five"]
    assert lab.git("ls-tree", "--name-only", "orca/a", cwd=origin).split() == ["README", "app", "more", "new"]
    assert (lab.laptop / "pushes").read_text() == "ran\nran\n"

    theirs = forges.push_as_another(lab, origin, "orca/a", {"more": "theirs"})
    desk.write({"more": "mine"}, tree)
    refusal = desk.refusal("push", "a")
    assert refusal.code == "conflict" and "--resolve" in refusal.hint
    assert lab.git("rev-parse", "orca/a", cwd=origin) == theirs


def test_what_cannot_be_pushed_is_refused_with_its_cause(lab, desk, origin):
    desk.work("a", commit("new"))
    desk.work("idle")
    desk.write({"README": "unfinished\n"})
    desk.work("dirty", "echo x >new", dirty=True)
    refs = lab.git("for-each-ref", cwd=origin)

    assert "has changed nothing" in desk.refusal("push", "idle").message
    assert "--dirty" in desk.refusal("push", "dirty").hint
    assert "cannot name a branch" in desk.refusal("push", "a", branch="--delete").message
    assert "origin" in desk.refusal("push", "a", remote="orign").hint
    assert "not on a forge" in desk.refusal("pr", "a").message
    down = desk.refusal("push", "a", remote="http://me:hush@127.0.0.1:1/team/app.git")
    assert down.code == "unreachable" and "hush" not in down.message
    repositories.hook(lab.cwd / ".git/hooks", "pre-push", "echo 'Connection refused' >&2; exit 1")
    assert (
        desk.refusal("push", "a").message == "your pre-push hook has refused the push:\n  Connection refused"
    )
    (lab.cwd / ".git/hooks/pre-push").unlink()
    repositories.hook(origin / "hooks", "pre-receive", "echo 'Not on a Friday'; exit 1")
    assert "Not on a Friday" in desk.refusal("push", "a").message
    assert lab.git("for-each-ref", cwd=origin) == refs

    (origin / "hooks/pre-receive").unlink()
    earlier = forges.push_as_another(lab, origin, "orca/dirty", {"old": "x"}, start="main")
    pushed = desk.fleet.push("dirty", dirty=True, squash=True)
    assert pushed.branch != "orca/dirty" and lab.git("rev-parse", "orca/dirty", cwd=origin) == earlier
    assert lab.git("log", "--format=", "--name-only", f"main..{pushed.branch}", cwd=origin).split() == [
        "README",
        "new",
    ]
    lab.git("remote", "remove", "origin")
    assert "has no remote" in desk.refusal("push", "idle").message


def test_large_files_go_along_and_work_in_a_submodule_has_to_be_pushed_first(lab, desk, library):
    folder = lab.laptop / "origin.git"
    lab.git("lfs", "install", "--skip-repo")
    lab.commit({".gitattributes": LFS_RULE, "old.bin": "old"})
    lab.git("clone", "--quiet", "--bare", lab.cwd, folder)
    lab.git("remote", "add", "origin", f"file://{folder}")
    desk.work("large", "echo large >new.bin")
    desk.work("inner", "echo new >lib/code")

    desk.fleet.push("large", verify=False)

    assert [path.read_text() for path in folder.glob("lfs/objects/*/*/*")] == ["large\n"]
    assert "in the submodule lib" in desk.refusal("push", "inner").message


@pytest.mark.parametrize("kind", cases(["gitea", "github"], extended=["gitea"]))
def test_a_pull_request_from_a_fork_is_opened_once_and_updated(lab, request, kind):
    forge = request.getfixturevalue(kind)
    repo = forges.publish(
        lab, forge, {".github/pull_request_template.md": "\ufeff- [ ] Tested\n"}, writable=False
    )
    desk = request.getfixturevalue("desk")
    tree = desk.work("a", commit("new"))
    assert lab.error("pr", "a", status=1)["message"] and repo.pulls() == []
    fork = repo.fork()
    lab.git("remote", "add", "fork", fork.url)

    opened = lab.json("pr", "a", "--remote", "fork", "--draft", "--request-id", "one")

    assert lab.json("pr", "a", "--remote", "fork", "--draft", "--request-id", "one") == opened
    (pull,) = repo.pulls()
    assert (pull["head_repo"], pull["head"], pull["draft"], pull["body"]) == (
        fork.name,
        "orca/a",
        True,
        "- [ ] Tested",
    )
    assert (
        pull["title"].endswith("Add new")
        and opened["pull_request"]["url"] == lab.job("a")["pull_request"]["url"]
    )
    desk.write({"more": "x"}, tree)
    again = lab.json("pr", "a", "--body", "-", stdin=b"Other words\r\n")
    (pull,) = repo.pulls()
    assert pull["body"] == "Other words" and again["commit"] == lab.git(
        "rev-parse", "orca/a", cwd=fork.folder
    )
    assert "has no agent" in lab.error("pr", "a", "--follow", status=2)["message"]
    lab.cli("push", "a", "--remote", fork.url_for("author"), "--request-id", "two")
    assert not [
        path for path in under(lab.home) if path.is_file() and forge.token.encode() in path.read_bytes()
    ]
    fork.protect("main")
    assert "protected" in lab.error("push", "a", "--branch", "main", status=1)["message"]
    forge.sign_out()
    assert lab.error("pr", "a", status=1)["code"] == "auth_failed"
