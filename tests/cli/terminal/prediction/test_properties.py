"""What prediction promises, over generated typing, output and timing."""

import asyncio
import contextlib
import heapq
import itertools
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from orca_fleet.client.attach_stream import AttachStream
from orca_fleet.terminal import session
from orca_fleet.terminal.prediction.typed_line import ECHO_SECONDS
from orca_proto import modes
from orca_proto.v1.model_pb2 import ROLE_WRITER, AttachOutput, JobRecord, Paint
from tests.lab.predicting import BACKSPACE, LEFT, PASTE_OFF, PASTE_ON, RIGHT, Predicting, state

# Each key with a line editor's echo of it.
ECHOES = {
    **{text: text for text in ("a", "b", " ", "é", "日", "\u0301", "😀")},
    BACKSPACE: "\b\x1b[P",
    LEFT: "\b",
    RIGHT: "\x1b[C",
    "\r": "\r\n$ ",
    "\x1b[200~pasted\x1b[201~": "pasted",
    "\x1b[97;1:3u": "",
    "\x1b[I": "",
}
# These leave the text before the cursor as it is, so guesses stay drawn around them.
BESIDE = [
    *(
        f"\x1b7{text}\x1b8"
        for text in (
            *(
                "rest of it",
                "日本語",
                "e\u0301😀",
                "\x1b[2msuggested",
                "\x1b[7m ",
                "\x1b[44m\x1b[K",
                "x" * 30,
            ),
            *(
                "\x1b[C\x1b]8;;http://a\x07link\x1b]8;;\x07",
                '\x1b[1"qkept\x1b[0"q',
                "\x1b[H*",
                "\x1b[4:3;58;5;9mx",
            ),
            *("\x1b[2C日", "\x1b[99Cxy", "\x1b[99C日", "\x1b[2;4r", "\x1b[?69h\x1b[2;15s", "\x1b[?69l"),
        )
    ),
    *(
        "\x1b[1;38;2;1;2;3m",
        "\x1b[41m",
        "\x1b[0m",
        "\x1b[?25l",
        "\x1b[?25h",
        "\x1b[4h",
        "\x1b[4l",
        "\x1b[?7l",
    ),
    *("\x1b(0", "\x1b(B", "\x1b)0\x0e", "\x0f", "\x1b]8;;http://b\x1b\\", "\x1b]8;;\x1b\\", '\x1b[1"q'),
    *(
        "\x1b[?2026h",
        "\x1b[?2026l",
        "\x1b[?2026h\x1b[K\x1b[?2026l",
        "\x1b[6n",
        "\x1b[?2026$p",
        "\x1b]2;title\x07",
    ),
]
ELSEWHERE = ["\r\n", "\n" * 6, "\x1b[2J", "\x1b[?1049h", "\x1b[?1049l", "\x1b8", "\x1b[?6h", "\x1bM", "\x1bc"]
ELSEWHERE += ["a\x1b[3b", "e\u0301", "日", "y" * 17, "\x1b[2@", "\t"]
keys = st.sampled_from([*ECHOES, *"abab", BACKSPACE, LEFT])
steps = st.one_of(
    st.tuples(st.just("type"), st.lists(keys, min_size=1, max_size=4)),
    st.tuples(st.just("echo"), st.integers(1, 3)),
    st.tuples(st.just("print"), st.sampled_from(BESIDE)),
    st.tuples(st.just("print"), st.sampled_from(BESIDE + ELSEWHERE)),
    st.tuples(st.just("wait"), st.sampled_from([0.01, 0.1, 0.6])),
)


@settings(max_examples=250)
@given(
    st.sampled_from(["$ ", "\r\n" * 7 + "$ ", "日 ", ">", "x" * 30 + "$ "]),
    st.lists(st.tuples(steps, st.integers(0, 12)), min_size=4, max_size=25),
    st.booleans(),
)
@example("$ ", [(("type", ["a", "b"]), 0), (("print", "a\x1b[3b"), 4)], False)
def test_the_screen_ends_as_the_job_drew_it(prompt, script, detaches):
    """The last bytes of each step's output are held back until the next, so it is cut anywhere."""
    desk, unechoed, held = Predicting(columns=20).begin(PASTE_ON + prompt), [], b""
    for (action, what), holding in script:
        printed = ""
        if action == "type":
            desk.type(*what)
            unechoed += what
        elif action == "wait":
            desk.wait(what)
        elif action == "echo":
            desk.arrive()
            printed, unechoed = "".join(ECHOES[key] for key in unechoed[:what]), unechoed[what:]
        else:
            printed = what
        if printed:
            data = held + printed.encode()
            cut = max(0, len(data) - holding) if holding < 5 else len(data)
            desk.output(data[:cut])
            held = data[cut:]
    desk.output(held)

    if detaches:
        desk.stop()
    else:
        desk.arrive()
        desk.wait(ECHO_SECONDS)

    assert desk.replies == desk.plain_replies
    assert state(desk.screen) == state(desk.plain)


class Login:
    """A shell on a slow link that runs a command, which then reads a secret."""

    def __init__(self, desk, one_way, lag, start, asking, mask):
        self.desk, self.one_way, self.lag, self.start = desk, one_way, lag, start
        self.asking, self.mask = asking, mask
        self.events, self.order = [], itertools.count()
        self.free_at, self.asks_at, self.echoed = 0.0, None, ""

    def at(self, when, action, *arguments):
        heapq.heappush(self.events, (when, next(self.order), action, arguments))

    def run(self):
        while self.events:
            when, _, action, arguments = heapq.heappop(self.events)
            self.desk.wait(when - self.desk.now)
            action(*arguments)

    def press(self, key):
        desk = self.desk
        desk.type(key)
        arrives = desk.now + self.one_way
        self.at(arrives + self.one_way, desk.arrive, desk.number)
        self.free_at = max(self.free_at, arrives) + self.lag
        if self.asks_at is None and key in "\r\t":
            self.asks_at = self.free_at + self.start
            self.print(self.free_at, self.asking[0])
            for piece in self.asking[1:]:
                self.print(self.asks_at, piece)
        elif self.asks_at is None or (self.free_at < self.asks_at and PASTE_OFF in self.asking[0]):
            self.echoed += key  # by the shell, or by the kernel while the command starts
            self.print(self.free_at, "\b \b" if key == BACKSPACE else key)
        elif self.mask:
            self.print(max(self.free_at, self.asks_at), "\b \b" if key == BACKSPACE else self.mask)

    def print(self, when, text):
        self.at(when + self.one_way, self.desk.output, text)


# What follows the key that ends the command: at once, and then when the secret is asked for.
ASKING = [
    [f"{PASTE_OFF}\r\n", "[sudo] password for me: "],
    [f"{PASTE_OFF}\r\n", *"sa: "],
    [f"{PASTE_OFF}\r\nConnecting... ", "\r\nPassword: "],
    [f"{PASTE_OFF}\r\n", ""],
    [f"{PASTE_OFF}\r\n", "$ "],
    [f"{PASTE_OFF}\r\n", f"{PASTE_ON}$ "],
    ["\r\n", "$ "],
    ["", "\r\x1b[K$ "],
    ["", ""],
]
gaps = st.sampled_from([0.001, 0.03, 0.12, 0.4, 1.5])


@settings(max_examples=250)
@given(
    command=st.lists(st.tuples(st.sampled_from([*"sas ", BACKSPACE]), gaps), max_size=4),
    ending=st.sampled_from("\r\r\t"),
    secret=st.lists(st.tuples(st.sampled_from([*"ssa*", BACKSPACE]), gaps), max_size=3),
    rest=st.lists(gaps, min_size=4, max_size=4),
    timing=st.tuples(
        st.sampled_from([0.02, 0.075, 0.6]), st.sampled_from([0, 0.02, 0.3]), st.sampled_from([0, 0.3, 1, 3])
    ),
    asking=st.sampled_from(ASKING),
    mask=st.sampled_from(["", "", "*", "•"]),
)
def test_no_character_of_a_secret_shows_unless_the_job_printed_it(
    command, ending, secret, rest, timing, asking, mask
):
    """A secret may begin as the command did, or with the mask. Its other letters are nowhere else."""
    desk = Predicting().begin(text="sudoers")
    login, now = Login(desk, *timing, asking, mask), desk.now
    for key, gap in [*command, (ending, 0.1), *secret, *zip("WXYZ", rest, strict=True)]:
        now += gap
        login.at(now, login.press, key)

    login.run()

    assert {letter for letter in "WXYZ" if letter.encode() in desk.written.replace(b"\x1b[X", b"")} <= set(
        login.echoed
    )


@settings(max_examples=25)
@given(st.lists(keys.map(str.encode) | st.binary(min_size=1, max_size=6), max_size=12))
def test_the_job_is_sent_what_was_typed(typed):
    typed, sent, shown, frames = [b"e", b"c", *typed], [], bytearray(), asyncio.Queue()

    async def relay(message):
        if message.number:
            frames.put_nowait(AttachOutput(received=message.number))
        if message.HasField("repaint"):
            paint = modes.FULL_PAINT + b"\x1b[H$ " + modes.END_UPDATE
            frames.put_nowait(AttachOutput(paint=Paint(data=paint, last=True)))
        if message.keys:
            sent.append(message.keys)
            frames.put_nowait(AttachOutput(output=message.keys))
        return True

    async def output():
        yield AttachOutput(role=ROLE_WRITER)
        yield AttachOutput(paint=Paint(last=True))
        while b"$ " not in shown:
            yield await frames.get()
        for key in typed:
            joined.type(key)
            await joined.flush()
            while not frames.empty():
                yield frames.get_nowait()
        yield AttachOutput(exited=JobRecord())

    display = SimpleNamespace(size=lambda: (80, 24), write=shown.extend)
    fleet = SimpleNamespace(connection=None)
    joined = session.Session(fleet, "id", "big", display, read_only=False, takeover=False, predict="always")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(session, "attach", lambda *_: contextlib.nullcontext(AttachStream(relay, output())))
        asyncio.run(joined.run())

    assert sent == typed and b"\x1b[4mc" in shown
