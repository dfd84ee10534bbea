"""How soon a key shows over a slow link, and how often one is taken back, judged from the screen alone."""

import contextlib
import itertools
import math
import os
import random
import re
import select
import shlex
import shutil
import statistics
import time
from functools import partial
from typing import NamedTuple

import pyghostty

from benchmarks.flood import ROUND_TRIP, mosh
from benchmarks.rows import against, each_way, row
from benchmarks.sessions import COLUMNS, ROWS, orca_fleet, plain_ssh
from tests.lab import agents, homes
from tests.lab.model import ScriptedModel

COMMANDS = (
    "git status --short --branch",
    "grep -rn 'def make_response' --include '*.py' . | head -20",
    "ls -la",
    "git log --oneline --graph --decorate --since '2 weeks ago' -- README | cut -c 1-100 | sed 's/  */ /g' | "
    "sort | uniq -c | tail -5",
    "echo $HOME && cat README",
    "git diff --stat HEAD",
)
PROMPTS = (
    "The login test fails about once in ten runs. Find out why, fix the cause rather than the test, and tell "
    "me what you changed and how you checked it.",
    "Yes, go ahead.",
    "Now add a --dry-run flag to the import command, with a test and a line in the docs.",
    "Why does that need a lock? Only one thread writes to it.",
)
PROGRAMS = {
    "bash": ("bash --norc", COMMANDS),
    "Claude Code": ("claude", PROMPTS),
    "Codex": ("codex --no-daemon", PROMPTS),
}
BACKSPACE, LEFT, RIGHT, ENTER = "\x7f", "\x1b[D", "\x1b[C", "\r"
# About 90 words a minute, with a slip in one letter of 25.
_GAP_SECONDS, _GAP_SPREAD, _SLIPS = 0.12, 0.4, 0.04
# To notice a slip, to look a line over before Enter, and to read the answer.
_NOTICE_SECONDS, _CHECK_SECONDS, _READ_SECONDS = 0.3, 0.7, 1.5
# What is replaced sooner than this was never on a real screen.
_FRAME_SECONDS = 1 / 120
_PROMPT = re.compile(r"[$\u276f\u203a](?:\s|$)")
_STARS = re.compile("[\u2800-\u28ff]")


def strokes(line, chance):
    """Each key with the pause before it. A slip is noticed up to two keys late, and then corrected."""

    def quickly(keys):
        return [(_GAP_SECONDS * chance.lognormvariate(0, _GAP_SPREAD), key) for key in keys]

    def noticing(keys):
        return [(_NOTICE_SECONDS, keys[0]), *quickly(keys[1:])]

    made, at = [], 0
    while at < len(line):
        after = line[at + 1 : at + 1 + chance.randrange(3)]
        if not line[at].isalpha() or chance.random() > _SLIPS:
            made += quickly(line[at])
        elif after and chance.random() < 0.25:
            made += quickly(after) + noticing([*[LEFT] * len(after), line[at], *[RIGHT] * len(after)])
            at += len(after)
        else:
            wrong = chance.choice("asdfjkl".replace(line[at], ""))
            made += quickly(wrong + after) + noticing([*[BACKSPACE] * (1 + len(after)), line[at]])
        at += 1
    return made


def before_cursor(keys):
    """The text before the cursor at first, and after each key."""
    left = right = ""
    yield left
    for key in keys:
        if key == LEFT:
            left, right = left[:-1], left[-1] + right
        elif key == RIGHT:
            left, right = left + right[0], right[1:]
        else:
            left = left[:-1] if key == BACKSPACE else left + key
        yield left


class Seen(NamedTuple):
    at: float
    # From the prompt to the cursor; None if there is no prompt.
    rows: list[str] | None

    def shows(self, text):
        """A wrap may drop a space or indent the row, so spaces count only in the cursor's own row."""
        if self.rows is None:
            return False
        return "".join("".join(self.rows).split()) == text.replace(" ", "") and text.endswith(
            self.rows[-1].lstrip() if len(self.rows) > 1 else self.rows[-1]
        )


class Screen:
    """A session's terminal, which notes what each frame has in the input line."""

    def __init__(self, session):
        self.session, self.seen = session, []
        self.terminal = pyghostty.Terminal(COLUMNS, ROWS)
        self.terminal.on_reply(session.type)

    def fileno(self):
        return self.session.fileno()

    def read(self, now):
        self.terminal.feed(os.read(self.fileno(), 1 << 20))
        if not self.terminal.mode(2026):
            self.seen.append(Seen(now, self.input()))

    def input(self):
        x, y = self.terminal.cursor
        rows = (_STARS.sub(" ", self.terminal.text()).split("\n") + [""] * ROWS)[: y + 1]
        rows[-1] = rows[-1].ljust(x)[:x]
        first = max((at for at, text in enumerate(rows) if _PROMPT.match(text)), default=None)
        return None if first is None else [rows[first][2:], *rows[first + 1 :]]


def watch(screens, until):
    while (left := until - time.perf_counter()) > 0:
        ready, now = select.select(screens, [], [], left)[0], time.perf_counter()
        for screen in ready:
            screen.read(now)


def judge(keys, typed_at, seen):
    """Milliseconds until each key showed for good, and how many keys were taken back after they had shown."""
    texts, shown_at, taken_back = list(before_cursor(keys)), [], 0
    for frame, following in itertools.zip_longest(seen, seen[1:]):
        typed, shown = sum(at <= frame.at for at in typed_at), len(shown_at)
        fitting = [count for count in range(typed + 1) if frame.shows(texts[count])]
        if later := [count for count in fitting if count >= shown]:
            shown_at += [frame.at] * (later[0] - shown)
        elif shown and (not following or following.at - frame.at >= _FRAME_SECONDS):
            # Text that no count of keys gives is wrong by one key at least.
            still_shown = max(fitting, default=shown - 1)
            taken_back += shown - still_shown
            del shown_at[still_shown:]
    assert seen[-1].shows(texts[-1]), f"{texts[-1]!r} was typed, and {seen[-1].rows} shows"
    shown_at += [seen[-1].at] * (len(keys) - len(shown_at))
    return [1000 * (shown - typed) for shown, typed in zip(shown_at, typed_at, strict=True)], taken_back


def type_line(screens, line, chance):
    """Types it in every screen, each a little after the last. Returns what `judge` finds in each."""
    pauses, keys = zip(*strokes(line, chance), strict=True)
    times = list(itertools.accumulate(pauses, initial=time.perf_counter()))[1:]
    turns = [
        (at + place * _GAP_SECONDS / len(screens), place, key)
        for at, key in zip(times, keys, strict=True)
        for place in range(len(screens))
    ]
    typed_at = [[] for _ in screens]
    for screen in screens:
        screen.seen.clear()
    for at, place, key in sorted(turns):
        watch(screens, at)
        typed_at[place].append(time.perf_counter())
        screens[place].session.type(key.encode())
    watch(screens, time.perf_counter() + _CHECK_SECONDS)
    found = [judge(keys, typed_at[place], screen.seen) for place, screen in enumerate(screens)]
    for screen in screens:
        screen.session.type(ENTER.encode())
    watch(screens, time.perf_counter() + _READ_SECONDS)
    return found


def wait_for_prompts(screens):
    deadline = time.monotonic() + 60
    while waiting := [screen for screen in screens if screen.input() != [""]]:
        assert time.monotonic() < deadline, f"no prompt came:\n{waiting[0].terminal.text()}"
        watch(screens, time.perf_counter() + 0.1)
    watch(screens, time.perf_counter() + _READ_SECONDS)


def prepared_host(lab, model):
    """It has both agents, which trust the folder, as only orca-fleet would see to that."""
    host = lab.sshd("far")
    agents.equip(host, model, "claude", "codex")
    lab.add(host.name)
    lab.repository()
    claude, codex = homes.SIGNED_IN["claude"][".claude.json"], homes.SIGNED_IN["codex"][".codex/config.toml"]
    trusting = {
        ".claude.json": claude | {"projects": {str(lab.cwd): {"hasTrustDialogAccepted": True}}},
        ".codex/config.toml": f'{codex}[projects."{lab.cwd}"]\ntrust_level = "trusted"\n',
    }
    homes.write(host.home, trusting)
    host.link.shape(ROUND_TRIP)
    return host


def typed_in(lab, host, command, lines):
    """For each way: the milliseconds for each key, and how many keys were taken back."""
    ways = {"orca-fleet": orca_fleet, "ssh -tt": plain_ssh}
    if shutil.which("mosh"):
        ways["mosh"] = partial(mosh, predict="always", bits_a_second=math.inf)
    env = {"HOME": host.home, "PATH": host.path, "LANG": "C.UTF-8", "TERM": "xterm-256color"}
    env |= {"PS1": "$ ", "GIT_PAGER": "cat"}
    settings = shlex.join(f"{name}={value}" for name, value in env.items())
    script = f"cd {shlex.quote(str(lab.cwd))} && exec env -i {settings} {command}"
    waits, taken_back, chance = {name: [] for name in ways}, dict.fromkeys(ways, 0), random.Random(0)
    with contextlib.ExitStack() as stack:
        screens = []
        for way in ways.values():
            screens.append(Screen(stack.enter_context(way(lab, host.name, script))))
            wait_for_prompts(screens)
        for line in lines:
            for name, (each, count) in zip(ways, type_line(screens, line, chance), strict=True):
                waits[name] += each
                taken_back[name] += count
    return waits, taken_back


def rows(lab, quick):
    with contextlib.closing(ScriptedModel()) as model:
        host = prepared_host(lab, model)
        for program, (command, lines) in list(PROGRAMS.items())[: 1 if quick else None]:
            waits, taken_back = typed_in(lab, host, command, lines[:1] if quick else lines)
            work, medians = f"a key in {program} at 150 ms", {}
            for way, each in waits.items():
                medians[way] = [statistics.median(each)]
                yield row(f"{work}, {way}", "ms", each, at_most=10 if way == "orca-fleet" else None)
            yield against(work, medians, "ssh -tt")
            if "mosh" in medians:
                yield against(work, medians, "mosh", at_most=1)
            del waits["ssh -tt"]
            at_once = {way: [100 * sum(ms <= 10 for ms in each) / len(each)] for way, each in waits.items()}
            yield from each_way(f"keys shown within 10 ms in {program}", "%", at_once)
            for way, each in waits.items():
                share, most = 100 * taken_back[way] / len(each), 1 if way == "orca-fleet" else None
                yield row(f"keys taken back in {program}, {way}", "%", [share], at_most=most)
