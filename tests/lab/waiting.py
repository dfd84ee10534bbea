import time

import psutil

# Generous, as nothing is timed here: a busy machine only makes a test slower.
DEADLINE = 45


def eventually(condition, what="", seconds=DEADLINE):
    """Returns the condition's first true value. `what` may be a function, to describe the last state."""
    deadline = time.monotonic() + seconds
    while True:
        began = time.monotonic()
        if value := condition():
            return value
        assert time.monotonic() < deadline, f"never happened: {what() if callable(what) else what}"
        # A look that costs much would otherwise take the processor from what it waits for.
        time.sleep(min(0.03 + 2 * (time.monotonic() - began), 0.3))


def is_running(pid):
    """A process looks dead once its first thread is, but holds its locks and sockets until the last is."""
    try:
        process = psutil.Process(pid)
        return process.status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD) or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False
