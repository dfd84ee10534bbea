"""Where a library does other than one would think."""

import asyncio
import errno
import resource
import subprocess
import sys

import pytest

from orca_machine.git import packs
from orca_machine.git.run import Git
from orca_proto import rpc
from orca_proto.v1.controller_pb2 import ControllerStatus
from orca_proto.v1.job_calls_pb2_grpc import (
    ControllerServicer,
    ControllerStub,
    add_ControllerServicer_to_server,
)
from orca_proto.v1.model_pb2 import Empty
from orca_relay.store.store import Store, upsert


@pytest.mark.extended
def test_a_burst_of_calls_at_a_busy_relay_is_not_cancelled(lab):
    class Servicer(ControllerServicer):
        async def Status(self, request, context):
            return ControllerStatus(pid=1)

    async def burst():
        server = rpc.server(lab.folder / "s")
        add_ControllerServicer_to_server(Servicer(), server)
        await server.start()
        async with rpc.channel(lab.folder / "s") as channel:
            stub = ControllerStub(channel)
            answers = await asyncio.gather(
                *(stub.Status(Empty()) for _ in range(4000)), return_exceptions=True
            )
        await server.stop(0)
        return answers

    assert asyncio.run(burst()) == [ControllerStatus(pid=1)] * 4000


def _past_the_quota(path):
    """A limit on a file's size fails a write as a quota does: with another error than ENOSPC."""

    async def write():
        store = Store(path)
        resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 65536, -1))
        writes = (upsert("jobs", id=str(size), record=bytes(size)) for size in (1, 1 << 20, 2))
        small, large, other = await asyncio.gather(*map(store.write, writes), return_exceptions=True)
        assert (small, large.errno, other) == (None, errno.ENOSPC, None)
        assert await store.read("SELECT id FROM jobs") == [("1",), ("2",)]

    asyncio.run(write())


def test_a_quota_is_a_full_disk_and_fails_no_other_write_of_the_same_commit(tmp_path, pytestconfig):
    script = f"import pathlib, {__name__} as t; t._past_the_quota(pathlib.Path({str(tmp_path / 'db')!r}))"
    done = subprocess.run([sys.executable, "-c", script], cwd=pytestconfig.rootpath, capture_output=True)

    assert done.returncode == 0, done.stderr.decode()


def test_work_is_found_in_a_repository_while_git_adds_a_worktree_to_it(lab):
    first = lab.repository()
    lab.git("worktree", "add", "--quiet", lab.laptop / "other")
    (lab.cwd / ".git/worktrees/other/HEAD").write_text("0" * 40 + "\n")

    assert asyncio.run(packs.has_whole(Git(lab.cwd, lab.env), [first]))
