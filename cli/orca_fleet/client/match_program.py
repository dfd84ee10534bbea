"""The program behind `matching.Matcher`. It reads a pattern and then texts, and answers each with a byte."""

import contextlib
import marshal
import os
import re
import signal
import sys

# How often a search that does not end looks whether the client is still there.
_ORPHAN_SECONDS = 1.0


def main() -> None:
    client, requests = int(sys.argv[1]), sys.stdin.buffer

    def end_if_orphaned(*_: object) -> None:
        if os.getppid() != client:
            os._exit(0)

    signal.signal(signal.SIGALRM, end_if_orphaned)
    signal.setitimer(signal.ITIMER_REAL, _ORPHAN_SECONDS, _ORPHAN_SECONDS)
    pattern = re.compile(marshal.load(requests), re.MULTILINE)
    with contextlib.suppress(EOFError):
        while True:
            text, start = marshal.load(requests)
            os.write(1, b"y" if pattern.search(text.decode(errors="replace"), start) else b"n")


if __name__ == "__main__":
    main()
