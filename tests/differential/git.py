"""Running git and scripts, in this process's environment."""

import os
import subprocess


def attempt(folder, *argv, stdin=b"", env=None):
    return subprocess.run(argv, cwd=folder, input=stdin, capture_output=True, env=os.environ | (env or {}))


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
