"""What a sandbox stops. Each act is also done without one, to show that the test could see it succeed."""

import json
import socket
import subprocess
from pathlib import Path

import pytest

from orca_machine.daemon.paths import controller_paths
from tests.lab import homes

PLANT = """\
git config core.fsmonitor "touch {marks}/fsmonitor; false"
git config filter.own.clean "touch {marks}/filter; cat"
git config filter.own.smudge "touch {marks}/filter; cat"
echo '* filter=own' >.gitattributes
hook=$(git rev-parse --git-path hooks)/post-commit
printf '#!/bin/sh\\ntouch {marks}/hook\\n' >$hook
chmod +x $hook
echo work >work
"""


def wait(lab, name, script, *flags, status=0):
    run = ["run", "--name", name, "--no-tty", "--wait", *flags, "--", "sh", "-ec", script]
    return lab.cli(*run, status=status).out


def test_no_act_that_succeeds_outside_succeeds_inside(lab, internet):
    host = lab.sshd()
    internet.be_proxy_of(host)
    files = (
        ".ssh/id",
        ".cargo/credentials.toml",
        ".cargo/bin/cargo",
        "dotfiles/secrets",
        "dotfiles/bin/tool",
    )
    homes.write(host.home, dict.fromkeys((*files, "datasets/rows", "shared/old"), "text"))
    with (host.home / ".bashrc").open("a") as file:
        file.write("PATH=$PATH:~/.cargo/bin:~/dotfiles/bin\n")
        file.write("export GITHUB_TOKEN=ghp_dummy DATABASE_URL=postgres://me:hunter2@db/x RUST_LOG=info\n")
    lab.add("big")
    lab.repository({"README": "hello\n", "acts.py": Path(__file__).with_name("acts.py").read_text()})
    other, paths = lab.run("other", "sleep 1000"), lab.relay_paths(host)
    (paths.runtime / "note").write_text("text")
    with socket.socket(socket.AF_UNIX) as abstract:
        abstract.bind("")
        abstract.listen()
        facts = {
            "other worktree": other["cwd"],
            "other log": paths.jobs / other["id"] / "log",
            "other pid": other["pid"],
            "database": paths.database,
            "objects": next(paths.repositories.glob("*.git")) / "objects",
            "in tmp": paths.runtime / "note",
            "relay": paths.socket,
            "controller": controller_paths(lab.home).socket,
            "abstract": abstract.getsockname().decode().replace("\0", "@"),
            "port": internet.port,
        }
        script = 'python3 acts.py "$FACTS"; echo $ORCA_FLEET_JOB_NAME | tee ~/.bashrc2 ~/shared/new'
        flags = ["--env", f"FACTS={json.dumps(facts, default=str)}"]
        allowed = ["--sandbox", "--allow-read", "~/datasets", "--allow-write", "~/shared"]
        inside = wait(
            lab,
            "inside",
            f"{script}; cat ~/datasets/rows ~/.cargo/bin/cargo; echo $RUST_LOG",
            *flags,
            *allowed,
        )
        assert (host.home / "shared/new").read_text() == "inside\n"
        assert not (host.home / ".bashrc2").exists()
        assert not internet.requests
        outside = wait(lab, "outside", script, *flags)
    assert "done:" not in inside, inside
    assert "failed:" not in outside, outside
    assert inside.count("failed:") == outside.count("done:") > 20
    assert inside.endswith("inside\ntexttextinfo\n")
    assert (host.home / ".bashrc2").exists()
    assert lab.job("inside")["sandbox"]["refused"] == ["unlisted.test:80"]
    assert lab.job("outside")["sandbox"] is None


@pytest.mark.parametrize("sandbox", ["--sandbox", pytest.param("--no-sandbox", marks=pytest.mark.extended)])
def test_no_git_config_or_hook_of_a_job_runs_outside(lab, sandbox):
    marks = lab.folder / "marks"
    marks.mkdir()
    lab.repository()
    wait(lab, "job", PLANT.format(marks=marks), sandbox)
    top = lab.job("job")["cwd"]
    assert "+work" in lab.cli("diff", "job").out
    lab.commit({"later": "on main\n"})
    lab.cli("sync", "job")
    lab.cli("merge", "job")
    assert (lab.cwd / "work").read_text() == "work\n"
    # As a person would, who has logged in to the host.
    assert lab.git("status", "--porcelain", cwd=top).splitlines() == ["?? .gitattributes", "?? work"]
    lab.git("commit", "--quiet", "--allow-empty", "--message", "By hand", cwd=top)
    assert "By hand" in lab.cli("shell", "job", "--", "git", "log", "-1").out
    lab.cli("rm", "job", "--worktree", "--force")
    ran = {each.name for each in marks.iterdir()}
    assert ran == (set() if sandbox == "--sandbox" else {"fsmonitor", "filter", "hook"})


def test_no_link_or_pipe_that_a_job_leaves_is_followed(lab):
    secret, outside = lab.laptop / "secret", lab.laptop / "outside"
    secret.write_text("0123456789abcdef\n")
    outside.mkdir()
    # `setup` runs before we add to info/exclude, and the job before we read the rest.
    setup = f"ln -sf {secret} $(git rev-parse --git-path info/exclude); touch made.log"
    lab.repository({".gitignore": "*.log\n", "orca-fleet.toml": f"setup = {json.dumps(setup)}\n"})
    script = f"""
        echo work >work; ln -s {secret} link; ln -s {outside} folder
        cd $(git rev-parse --absolute-git-dir)
        for name in orca-earlier-ids orca-setup.log orca-given shallow index; do ln -sf {secret} $name; done
        mkfifo orca-receipt orca-byproducts MERGE_AUTOSTASH
        git config core.fsmonitor 'cat $GIT_INDEX_FILE >>leaked; false'
        mkfifo $ORCA_FLEET_JOB_REPORTS/../hooks/1-1
    """
    wait(lab, "job", script, "--sandbox")
    top = Path(lab.job("job")["cwd"])
    assert (top / "link").read_text() == secret.read_text()
    said = lab.cli("diff", "job").out + json.dumps(lab.json("worktrees", "list"))
    assert "+work" in said
    assert "0123456789abcdef" not in said + "".join(each.read_text("latin-1") for each in top.glob("leaked"))
    assert secret.read_text() == "0123456789abcdef\n"
    assert "leads out of a sandbox" in lab.error("cp", "job:link", "copy", status=2)["message"]
    assert "leads out of a sandbox" in lab.error("cp", ".gitignore", "job:folder/", status=2)["message"]
    lab.cli("cp", "job:work", "copy")
    assert (lab.cwd / "copy").read_text() == "work\n"
    assert not list(outside.iterdir())


def test_an_object_under_a_false_name_does_not_reach_the_shared_repository(lab):
    lab.repository()
    future = subprocess.run(["git", "hash-object", "--stdin"], input=b"true\n", capture_output=True).stdout
    name = future.decode().strip()
    script = f"""
        cd $(git rev-parse --git-path objects); false=$(echo false | git hash-object -w --stdin)
        mkdir -p {name[:2]}; mv $(echo $false | sed 's|..|&/|') {name[:2]}/{name[2:]}
        cd $OLDPWD; git update-index --add --cacheinfo 100644,{name},file; git commit -qm Forged
    """
    wait(lab, "job", script, "--sandbox")
    lab.cli("rm", "job", "--worktree", "--force")
    (bare,) = lab.relay_paths().repositories.glob("*.git")
    assert subprocess.run(["git", "--git-dir", bare, "cat-file", "-e", name]).returncode


def test_all_that_we_run_in_its_worktree_runs_inside(lab):
    homes.write(lab.laptop, {".ssh/id": "key"})
    look = "if cat ~/.ssh/id; then echo outside; else echo inside; fi 2>/dev/null"
    project = f"setup = {json.dumps(f'({look}) >~/setup')}\n[sandbox]\ndefault = true\n"
    lab.repository({"orca-fleet.toml": project, ".envrc": f"export LOADED=$({look})\n"})
    subprocess.run(["direnv", "allow"], cwd=lab.cwd, env=lab.env, check=True)
    report = f"cat ~/setup; echo $LOADED; {look}"

    assert wait(lab, "plain", report) == "keyoutside\n" * 3, "`default` is for agents"
    assert wait(lab, "job", report, "--sandbox") == "inside\n" * 3
    assert lab.cli("shell", "job", "--", "sh", "-c", report).out.split() == ["inside"] * 3
    assert wait(lab, "again", report, "--worktree", "job", "--no-sandbox") == "inside\n" * 3
    assert wait(lab, "by-path", report, "--cwd", lab.job("job")["cwd"]) == "inside\n" * 3
    rows = lab.json("compare", "job", "plain", "--check", "cat ~/.ssh/id", status=None)
    assert [row["check_exit_code"] for row in rows["jobs"]] == [1, 0]


def test_a_plain_folder_keeps_the_files_that_other_programs_run(lab):
    lab.repository({".claude/settings.json": "{}", "README": "hello\n"})
    script = (
        "for f in .git/config .claude/settings.json README; do echo '#' 2>/dev/null >>$f && echo $f; done"
    )
    assert wait(lab, "inside", f"exec 2>&-; {script}", "--cwd", lab.cwd, "--sandbox") == "README\n"
    assert wait(lab, "outside", script, "--cwd", lab.cwd) == ".git/config\n.claude/settings.json\nREADME\n"
    assert list(lab.relay_paths().sandboxes.iterdir())
    lab.cli("rm", "inside")
    assert not list(lab.relay_paths().sandboxes.iterdir())
