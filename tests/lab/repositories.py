"""Putting things into repositories, and seeing what is there."""

LFS_RULE = "*.bin filter=lfs diff=lfs merge=lfs -text\n"


def leftovers(lab, host=None):
    """Worktree folders, their git folders, and job branches."""
    paths = lab.relay_paths(host)
    found = [*paths.worktrees.glob("*"), *paths.state.glob("git/*"), *paths.jobs.glob("*")]
    return found + [
        branch
        for bare in paths.repositories.glob("*.git")
        if (branch := lab.git("branch", "--list", "orca/*", cwd=bare))
    ]


def hook(folder, name, script):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{script}\n" if not script.startswith("#!") else script)
    (folder / name).chmod(0o755)


def commit(name, text="x", flags=""):
    return f"echo {text} > {name}; git add {flags} {name}; git commit -q --no-verify -m 'Add {name}'"


def subjects(lab, base):
    return lab.git("log", "--reverse", "--format=%s", f"{base}..").splitlines()
