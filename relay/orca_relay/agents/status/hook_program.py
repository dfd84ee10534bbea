"""What an agent runs for each hook: `hook_program.py JOBS_FOLDER SOCKET ADAPTER`, with the payload on stdin.

It leaves the payload in the job's spool and notifies the relay, so it never waits for one. It prints nothing
and always succeeds. It imports only what is built in, as `socket` and `json` would double its time.
"""

import _socket
import posix
import sys
import time

# A 1 MiB prompt fits, escaped as JSON. A larger payload is dropped.
PAYLOAD_LIMIT = 8 << 20
# While no relay takes them, the oldest payloads make way past either of these.
SPOOL_BYTES = 32 << 20
SPOOL_FILES = 500


def _sha256(data: bytes) -> str:
    module = __import__("_sha256" if sys.version_info < (3, 12) else "_sha2")
    return str(module.sha256(data).hexdigest())


def _payload() -> bytes:
    data = sys.stdin.buffer.read(PAYLOAD_LIMIT + 1)
    while len(data) > PAYLOAD_LIMIT and sys.stdin.buffer.read(1 << 20):
        pass  # the agent must not meet a broken pipe
    return data


def _log_end(folder: str) -> int:
    """Places the hook among the sequences in the job's output."""
    last = max(posix.listdir(f"{folder}/log"), default="")
    return int(last, 16) + posix.stat(f"{folder}/log/{last}").st_size if last else 0


def _trim(spool: str) -> None:
    room = SPOOL_BYTES
    for count, name in enumerate(sorted(posix.listdir(spool), reverse=True)):
        room -= posix.stat(f"{spool}/{name}").st_size
        if room < 0 or count >= SPOOL_FILES:
            posix.unlink(f"{spool}/{name}")


def main(jobs: str, relay: str, adapter: str) -> None:
    at, payload = time.time_ns(), _payload()
    job, token = posix.environ[b"ORCA_FLEET_JOB"].decode(), posix.environ[b"ORCA_FLEET_JOB_LAUNCH"]
    if len(payload) > PAYLOAD_LIMIT:
        return
    spool, name = f"{jobs}/{job}/hooks", f"{at:020}-{posix.getpid()}"
    with open(f"{spool}/{name}.new", "wb") as file:
        file.write(f"{_sha256(token)} {adapter} {_log_end(f'{jobs}/{job}')}\n".encode() + payload)
    posix.rename(f"{spool}/{name}.new", f"{spool}/{name}")
    notifier = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
    notifier.setblocking(False)
    try:
        notifier.sendto(job.encode(), relay)
    except OSError:
        _trim(spool)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:4])
    finally:
        posix._exit(0)
