"""Running git and scripts, in this process's environment."""

import os
import subprocess

# A newer git goes on with its maintenance in the background, in a folder that is about to be deleted.
_NO_MAINTENANCE = {"GIT_CONFIG_PARAMETERS": "'maintenance.auto=false'"}


def attempt(folder, *argv, stdin=b"", env=None):
    env = os.environ | _NO_MAINTENANCE | (env or {})
    return subprocess.run(argv, cwd=folder, input=stdin, capture_output=True, env=env)


def run(folder, *argv, **options):
    done = attempt(folder, *argv, **options)
    assert done.returncode == 0, f"{argv} in {folder} exited {done.returncode}: {os.fsdecode(done.stderr)}"
    return os.fsdecode(done.stdout)


def git(folder, *arguments, **options):
    return run(folder, "git", *arguments, **options).removesuffix("\n")


def entries(folder, command, *arguments, **options):
    return git(folder, command, "-z", *arguments, **options).split("\0")[:-1]


def version(folder):
    major, minor = git(folder, "--version").split()[2].split(".")[:2]
    return int(major), int(minor)
