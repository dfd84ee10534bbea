import asyncio
import io
import os

import psutil
import pytest
import uvloop

from orca_machine import programs


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_pipe_is_closed_exactly_once(run):
    """A second close would hit whatever file another thread has opened under that number."""
    closes = []

    class Watched(io.FileIO):
        def close(self):
            if not self.closed:
                closes.append(os.path.exists(f"/proc/self/fd/{self.fileno()}"))
            super().close()

    async def use():
        assert (await programs.run(["echo", "warm"])).output == b"warm\n"
        await asyncio.sleep(0.01)
        before = psutil.Process().num_fds()
        out, into = os.pipe()
        async with programs.reading(Watched(out)) as reader, programs.writing(Watched(into, "w")) as writer:
            writer.write(b"x")
            assert await reader.read(1) == b"x"
        await asyncio.sleep(0.01)
        assert psutil.Process().num_fds() <= before

    run(use())
    assert closes == [True, True]
