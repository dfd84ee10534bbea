"""What a job's worktree holds when it starts."""

import random
import shutil
from pathlib import Path

from tests.lab.repositories import LFS_RULE, leftovers
from tests.lab.sshd import with_mounts
from tests.lab.waiting import eventually, is_running


def test_dirty_takes_all_but_ignored_changes_and_touches_nothing_here(lab, desk):
    lab.repository({"staged": "0", "edited": "0", "gone": "0", "src/kept": "0", ".gitignore": "*.log\n"})
    desk.write({"staged": "1", "edited": "1", "new é\n*": "1", "debug.log": "1"})
    lab.git("add", "staged")
    (lab.cwd / "gone").unlink()
    lab.git("init", "--quiet", "scratch")
    before, index = desk.state(), (lab.cwd / ".git/index").read_bytes()

    tree = desk.work("job", "echo more > after", dirty=True, request_id="once")

    assert {path.name: path.read_text() for path in tree.glob("[!.]*") if path.is_file()} == {
        **dict.fromkeys(["staged", "edited", "new é\n*"], "1"),
        "after": "more\n",
    }
    assert desk.changed("job") == ["after"] and "scratch" in desk.notices[0]
    assert desk.state() == before and (lab.cwd / ".git/index").read_bytes() == index
    assert desk.work("job", "echo more > after", dirty=True, request_id="once") == tree

    lab.git("worktree", "add", "--quiet", "-b", "side", lab.laptop / "linked")
    desk.write({"src/kept": "linked"}, lab.laptop / "linked")
    desk.work("linked", "cat kept", dirty=True, repo=lab.laptop / "linked/src")
    assert desk.output("linked") == "linked"

    assert desk.refusal("run", ["true"], base="nowhere").code == "not_found"
    (lab.cwd / ".git/rebase-merge").mkdir()
    assert "git rebase --continue" in desk.refusal("run", ["true"]).hint
    assert "middle of a rebase" in desk.refusal("merge", "job").message
    desk.work("regardless", base="main")


def test_submodules_and_lfs_files_go_out_and_lfs_files_come_home(lab, desk, big):
    lab.git("lfs", "install", "--skip-repo")
    lab.git("config", "--global", "protocol.file.allow", "always")
    for name in ("inner", "library"):
        lab.git("init", "--quiet", lab.laptop / name)
        desk.write(
            {"code": name, "data.bin": f"large in {name}", ".gitattributes": LFS_RULE}, lab.laptop / name
        )
        if name == "library":
            lab.git("submodule", "add", "--quiet", "../inner", cwd=lab.laptop / name)
        lab.git("add", "--all", cwd=lab.laptop / name)
        lab.git("commit", "--quiet", "--message", name, cwd=lab.laptop / name)
    model = random.Random(1).randbytes(3_000_000)
    lab.repository({".gitattributes": LFS_RULE, "model.bin": model})
    lab.git("submodule", "add", "--quiet", lab.laptop / "library", "vendor/library")
    lab.git("submodule", "update", "--quiet", "--init", "--recursive")
    lab.commit({})
    for name in ("inner", "library"):
        (lab.laptop / name).rename(lab.laptop / f"{name}-is-out-of-reach")

    tree = desk.work(
        "job", "git status --short; git submodule status --recursive | cut -c1; echo new > new.bin"
    )

    assert desk.output("job") == " \n \n" and (tree / "model.bin").read_bytes() == model
    assert (tree / "vendor/library/inner/data.bin").read_text() == "large in inner"
    assert any("sending code to big: 3.0 MB" in notice for notice in desk.notices)
    lab.git("add", "new.bin", cwd=tree)
    lab.git("commit", "--quiet", "--message", "A large file", cwd=tree)
    assert "LFS objects" in desk.refusal("remove_worktree", "job").message
    lab.git("commit", "--quiet", "--allow-empty", "--message", "Newer", cwd=lab.cwd / "vendor/library")
    lab.commit({"second.bin": "synced"})
    desk.fleet.sync("job")
    assert lab.git("log", "-1", "--format=%s", cwd=tree / "vendor/library") == "Newer"
    assert (tree / "second.bin").read_text() == "synced"
    desk.fleet.merge("job", clean=True)
    assert desk.read("new.bin") == "new\n" and not tree.exists()

    desk.write({"vendor/library/inner/code": "edited"})
    tree = desk.work(
        "dirty", "cd vendor/library; cat inner/code; git commit -q --allow-empty -m mine", dirty=True
    )
    assert desk.output("dirty") == "edited"
    assert "submodule commits (vendor/library)" in desk.refusal("remove_worktree", "dirty").message
    desk.fleet.pull("dirty")
    assert lab.git("log", "-1", "--format=%s", "orca/dirty", cwd=lab.cwd / "vendor/library") == "mine"
    desk.fleet.remove_worktree("dirty")


def test_a_worktree_gets_the_copied_files_and_the_setup_whose_failure_leaves_nothing(lab, desk):
    settings = 'copy = [".env", "**/*.local", "absent"]\nsetup = "sh ./setup"\n[env]\nMODE = "fast"\n'
    lab.repository(
        {
            "orca-fleet.toml": settings,
            "setup": "echo $MODE $(cat .env) | tee built",
            ".gitignore": ".env\nbuilt\n",
        }
    )
    desk.write({".env": "SECRET=hunter2", "docs/a b.local": "mine", ".git/info/exclude": "*.local\n"})
    (lab.cwd / ".env").chmod(0o600)

    started = lab.cli("run", "--name", "job", "--wait", "--", "cat", "built", "docs/a b.local")

    assert started.out == "fast SECRET=hunter2\nmine"
    assert "job: setup: fast SECRET=hunter2" in started.err and "absent" in started.err
    assert (Path(desk.fleet.job("job").cwd) / ".env").stat().st_mode & 0o777 == 0o600
    assert (
        desk.changed("job") == [] and b"hunter2" not in (lab.home / "controller/controller.db").read_bytes()
    )
    desk.fleet.remove("job", worktree=True)

    pid = lab.laptop / "pid"
    lab.commit({"setup": f"setsid sleep 1000 & echo $! > {pid}; echo no compiler >&2; exit 3"})
    error = desk.refusal("run", ["true"], name="job")
    assert error.code == "setup_failed" and "status 3\n  no compiler" in error.message
    assert leftovers(lab) == [] and not is_running(int(pid.read_text()))

    pid.unlink()
    lab.commit({"setup": f"echo $$ > {pid}; sleep 1000"})
    hanging = lab.background("run", "--name", "job", "--", "true")
    eventually(pid.exists)
    desk.fleet.stop("job")
    assert b"was stopped" in hanging.communicate()[1] and leftovers(lab) == []

    for text, cause in [
        ('copy = ["../id"]', "../id"),
        ("copy = '.env'", "$.copy"),
        ('setup = "sleep 99"\nsetup_timeout = 0.1', "setup_timeout"),
    ]:
        desk.write({"orca-fleet.toml": text})
        assert cause in desk.refusal("run", ["true"]).message


def test_a_clone_on_the_host_serves_as_the_repository_and_is_left_as_it_was(lab, desk):
    lab.repository({"README": "old", ".gitignore": ".env\n", "orca-fleet.toml": 'copy = [".env"]'})
    clone = lab.laptop / "clone"
    lab.git("clone", "--quiet", lab.cwd, clone)
    desk.write({"README": "edited there", ".env": "theirs"}, clone)
    lab.git("branch", "precious", cwd=clone)
    before = desk.state(clone), (clone / ".git/config").read_text()

    desk.work("dirty", "cat README .env", repo="local:~/clone", dirty=True)
    desk.work("job", "echo work > new", repo="local:clone")

    assert desk.output("dirty") == "edited theretheirs"
    assert desk.refusal("run", ["true"], repo="local:clone", branch="precious").code == "name_taken"
    assert desk.refusal("run", ["true"], repo="local:nowhere").code == "not_found"
    lab.commit({"later": "x"})
    desk.fleet.sync("job")
    desk.fleet.merge("job", clean=True)
    desk.fleet.remove("dirty", worktree=True)
    assert desk.read("new") == "work\n"
    assert (desk.state(clone), (clone / ".git/config").read_text()) == before
    assert lab.git("branch", "--format=%(refname:short)", cwd=clone).split() == ["main", "precious"]


def test_a_host_without_git_or_without_room_says_so_and_keeps_nothing(lab, desk):
    root = lab.folder / "big/home/.orca-fleet"
    root.mkdir(parents=True)
    big = lab.host("big", prefix=with_mounts(("-t", "tmpfs", "-o", "size=200m", "none", root)))
    lab.repository({"filler": b"x" * (2 << 20)})
    blob = lab.git("rev-parse", "HEAD:filler")
    lab.git(
        "update-index", "--add", *(word for n in range(120) for word in ("--cacheinfo", f"100644,{blob},{n}"))
    )
    lab.git("commit", "--quiet", "--message", "More than the host's disk holds")
    (state,) = big.inside(big.root).glob("machine-*")

    assert desk.refusal("run", ["true"], name="job").code == "no_space"
    assert not [
        *state.glob("worktrees/*"),
        *state.glob("git/*"),
        *state.glob("repos/*/refs/heads/orca/*"),
    ]

    for name in ("env", "mv"):  # which reading the login environment needs
        (big.bin / name).symlink_to(shutil.which(name))
    (big.home / ".profile").write_text(f"PATH={big.bin}\n")
    desk.fleet.run(["/bin/true"], cwd="~", refresh_env=True)
    lab.commit({"more": "x"})
    assert desk.refusal("run", ["/bin/true"], name="job").message == "big: git is not installed"
    assert "job" not in [job.name for job in desk.fleet.jobs()]
