"""Reading and searching conversations through a relay. Each measure returns its samples by name."""

import json
import random
import re
import time
import uuid
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.rows import row
from orca_fleet import Fleet

_chance = random.Random(0)
_WORDS = [_chance.randbytes(4).hex() for _ in range(20_000)]
# As in prose, the nth word is about n times as rare as the first.
_TEXT = _chance.choices(_WORDS, [1 / rank for rank in range(1, len(_WORDS) + 1)], k=1_000_000)


def _lines(count):
    """As Claude Code writes them: prompts, replies, calls and results, of about 1 KB."""
    for number in range(count):
        start = _chance.randrange(len(_TEXT))
        text = " ".join(_TEXT[start : start + 90])
        role, block = [
            ("user", {"type": "text", "text": text}),
            ("assistant", {"type": "text", "text": text}),
            ("assistant", {"type": "tool_use", "id": "call", "name": "Bash", "input": {"command": text}}),
            ("user", {"type": "tool_result", "tool_use_id": "call", "content": text}),
        ][number % 4]
        own, at = str(uuid.uuid4()), datetime.now(UTC).isoformat()
        usage = (
            {"id": own, "usage": {"input_tokens": 100, "output_tokens": 20}} if role == "assistant" else {}
        )
        yield (
            json.dumps({"type": role, "uuid": own, "timestamp": at, "message": {"content": [block], **usage}})
            + "\n"
        )


def _new_file(host, project):
    path = host.home / f".claude/projects/{project}/{uuid.uuid4()}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _megabytes(pid, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000


def _index(fleet, notices):
    """Returns once the hosts have left nothing out."""
    while notices.clear() or (fleet.history() and notices):
        pass


def last_page(lab, host, megabytes, rounds):
    """Milliseconds to the last 200 blocks at the client, and the MB by which the relay's peak memory grew."""
    path, samples, notices = _new_file(host, "large"), defaultdict(list), []
    with path.open("w") as file:
        while file.tell() < megabytes * 1e6:
            file.writelines(_lines(1000))
    with Fleet(lab.home, on_notice=notices.append) as fleet:
        relay = fleet.host(host.name).relay.pid
        for _ in range(rounds):
            Path(f"/proc/{relay}/clear_refs").write_text("5")  # forgets the peak so far
            before, began = _megabytes(relay, "VmRSS"), time.perf_counter()
            assert len(list(fleet.transcript(path.stem, host=host.name, tail=200))) == 200
            samples["ms"].append(1000 * (time.perf_counter() - began))
            samples["MB"].append(_megabytes(relay, "VmHWM") - before)
    path.unlink()
    return samples


def search(lab, host, conversations, rounds):
    """Seconds to the first index; then milliseconds to each answer at the client, after a file has grown."""
    paths = [_new_file(host, f"project{number % 50}") for number in range(conversations)]
    for path in paths:
        path.write_text("".join(_lines(40)))
    with paths[0].open("a") as file:
        file.write(json.dumps({"type": "user", "message": {"content": "pelican"}}) + "\n")
    queries = {
        "a rare word": "pelican",
        "the commonest word": _WORDS[0],
        "three common words": " ".join(_WORDS[:3]),
    }
    samples, notices = defaultdict(list), []
    with Fleet(lab.home, on_notice=notices.append) as fleet:
        began = time.perf_counter()
        _index(fleet, notices)
        first = time.perf_counter() - began
        for _ in range(rounds):
            for name, query in queries.items():
                with _chance.choice(paths).open("a") as file:
                    file.writelines(_lines(4))
                began = time.perf_counter()
                found = fleet.history(query, host=host.name)
                samples[name].append(1000 * (time.perf_counter() - began))
                assert found.conversations
    for path in paths:
        path.unlink()
    return first, samples


def rows(lab, quick):
    lab.host("direct", proxied=False)
    megabytes, conversations, rounds = (5, 50, 1) if quick else (500, 5000, 9)
    page, work = last_page(lab, lab.hosts[0], megabytes, rounds), f"last page of a {megabytes} MB transcript"
    yield row(work, "ms", page["ms"], at_most=200, judged=max)
    yield row(f"{work}, the relay's added memory", "MB", page["MB"], at_most=50, judged=max)
    first, searches = search(lab, lab.hosts[0], conversations, rounds)
    yield row(f"first index of {conversations} conversations", "s", [first])
    for name, samples in searches.items():
        yield row(f"search of {conversations} conversations, {name}", "ms", samples, at_most=300, judged=max)
