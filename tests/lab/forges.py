"""A checkout whose origin is on a forge, and the other people who push there."""

import tempfile
from pathlib import Path

from tests.lab.waiting import eventually


def publish(lab, forge, files=None, **options):
    """Makes the working folder a repository, unless it is one, with a new repository there as its origin."""
    lab.env["ORCA_FLEET_POLL_SECONDS"] = "1"
    if not (lab.cwd / ".git").exists():
        lab.repository(files)
    elif files:
        lab.commit(files)
    repo = forge.repository(**options)
    lab.git("push", "--quiet", repo.url_for("reviewer"), "main")
    repo.wait_for_first_push()
    lab.git("remote", "add", "origin", repo.url)
    lab.git("fetch", "--quiet", "origin")
    return repo


def push_as_another(lab, url, branch, files, *, start=None):
    """Returns the new commit."""
    with tempfile.TemporaryDirectory(dir=lab.folder) as folder:
        lab.git("clone", "--quiet", "--no-local", "--branch", start or branch, url, folder)
        for name, text in files.items():
            Path(folder, name).write_text(text)
        lab.git("add", "--all", cwd=folder)
        lab.git("commit", "--quiet", "--message", "By another", cwd=folder)
        lab.git("push", "--quiet", "origin", f"HEAD:refs/heads/{branch}", cwd=folder)
        return lab.git("rev-parse", "HEAD", cwd=folder)


def pull_request(lab, name, **wanted):
    """Waits until the job's pull request has these values. A function is asked about its value."""

    def matches():
        found = lab.job(name)["pull_request"]
        tests = (test(found[key]) if callable(test) else found[key] == test for key, test in wanted.items())
        return found and all(tests) and found

    return eventually(matches, lambda: f"{wanted} in {lab.job(name)}, with {lab.json('inbox')}", 90)
