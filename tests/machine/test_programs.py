import asyncio
import gc
import io
import os
import weakref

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


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_task_that_nobody_awaits_any_more_still_hears_its_program_out(run):
    heard = []

    async def listen(pipe):
        async with programs.reading(pipe) as reader:
            heard.append("open")
            heard.append(await reader.read())

    async def use():
        out, into = os.pipe()
        task = weakref.ref(asyncio.create_task(listen(io.FileIO(out))))
        while not heard:
            await asyncio.sleep(0)
        gc.collect()
        os.write(into, b"all of it")
        os.close(into)
        await task()

    run(use())
    assert heard == ["open", b"all of it"]
