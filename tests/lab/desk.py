"""The user at their repository."""

from pathlib import Path

import pytest

from orca_fleet import FleetError
from tests.lab.files import under


class Desk:
    """The user at their repository, with the Python client."""

    def __init__(self, lab, fleet, notices):
        self.lab, self.fleet, self.notices = lab, fleet, notices

    def work(self, name, script="true", **options):
        """Runs a script to its end as a job, and returns its worktree."""
        job = self.fleet.run(["sh", "-ec", script], name=name, tty=False, **options)
        (job,) = self.fleet.wait(job.id)
        assert job.exit_code == 0, self.output(name)
        return Path(job.worktree.path)

    def output(self, name):
        return b"".join(self.fleet.logs(name)).decode()

    def changed(self, name):
        return sorted(each.path for each in self.fleet.diff(name, stat=True).files)

    def refusal(self, call, *arguments, **options):
        with pytest.raises(FleetError) as caught:
            getattr(self.fleet, call)(*arguments, **options)
        return caught.value

    def write(self, files, folder=None):
        for name, text in files.items():
            path = (folder or self.lab.cwd) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def read(self, name):
        return (self.lab.cwd / name).read_text()

    def state(self, folder=None):
        """All of a checkout that a refusal has to leave alone."""
        folder = folder or self.lab.cwd
        files = {
            path: path.read_bytes() for path in under(folder) if ".git" not in path.parts and path.is_file()
        }
        return files, *(
            self.lab.git(*each, cwd=folder) for each in (["ls-files", "--stage"], ["rev-parse", "HEAD"])
        )
