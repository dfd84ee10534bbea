"""Which input sends a file, and what the job gets. The upload itself is in test_dropping.py."""

import asyncio
import base64
import os
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orca_fleet.client import attachments
from orca_fleet.terminal import clipboard, held_keys, pasting
from orca_fleet.terminal.dropped import Consent, consent, dropped_files
from orca_fleet.terminal.paste_parser import Kind, PasteParser
from orca_proto.attachments import SIZE_LIMIT
from orca_proto.errors import Code, FleetError
from tests.lab.images import SCREENSHOT, png

START, END = b"\x1b[200~", b"\x1b[201~"


def paste(text):
    return START + os.fsencode(text) + END


@pytest.fixture
def shot(tmp_path):
    (tmp_path / SCREENSHOT).write_bytes(png(1))
    return tmp_path / SCREENSHOT


def program(folder, monkeypatch, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:/usr/bin:/bin")


class Person:
    """Types into a job, whose host takes each file once `open` is set."""

    def __init__(self, monkeypatch, runtime, agent="claude", host="big"):
        self.keys, self.sent, self.statuses, self.failures = b"", [], [], []
        self.open, self.error = asyncio.Event(), None
        self.open.set()
        monkeypatch.setattr(attachments, "give", self._give)
        monkeypatch.setattr(clipboard, "image", lambda: asyncio.sleep(0, png(2)))
        monkeypatch.setattr(pasting, "_BANNER_SECONDS", 0.01)
        monkeypatch.setattr(held_keys, "_ENTER_SECONDS", 0.01)
        fleet = SimpleNamespace(
            connection=SimpleNamespace(paths=SimpleNamespace(runtime=runtime)),
            job=lambda _: asyncio.sleep(0, SimpleNamespace(agent=agent, sandbox=None, mode="terminal")),
            screen=lambda _: asyncio.sleep(0, SimpleNamespace(lines=["[Image #1]"] * self.keys.count(END))),
        )
        self.show_status, self.show_failure = self.statuses.append, self.failures.append
        self.pasting = pasting.Pasting(fleet, "id", host, self)
        self.type = self.pasting.type

    def take_keys(self, keys):
        self.keys += keys

    async def _give(self, _, job, path, passed):
        await self.open.wait()
        if self.error:
            raise self.error
        self.sent.append(path.read_bytes())
        return f"/there/{len(self.sent)}"

    async def until(self, condition):
        async with asyncio.timeout(30):
            while not condition():
                await asyncio.sleep(0.002)

    async def sees(self, text):
        await self.until(lambda: self.statuses and text in self.statuses[-1])

    async def types(self, *reads):
        """Returns all that the job has got, once it has a last key."""
        for data in (*reads, b"."):
            self.type(data)
        await self.until(lambda: self.keys.endswith(b"."))
        return self.keys[:-1]


@pytest.fixture
def person(monkeypatch, tmp_path):
    return lambda **job: Person(monkeypatch, tmp_path, **job)


def test_paths_are_found_in_each_form_that_terminals_drop(tmp_path, shot, monkeypatch):
    odd = tmp_path / 'it\'s "größer" (1) #2 50%.txt'
    odd.touch()
    monkeypatch.setenv("HOME", str(tmp_path))

    def escaped(path):
        return "".join(f"\\{each}" if each in " '\"()#" else each for each in str(path))

    for form in (escaped, lambda path: shlex.quote(str(path)), Path.as_uri):
        assert dropped_files(form(shot)) == [shot]
        for between in (" ", "\n", "\r\n"):
            assert dropped_files(f"{form(odd)}{between}{form(shot)}{between}") == [odd, shot]
    assert dropped_files(f"{odd}\r{shot}") == [odd, shot]
    assert dropped_files(f'"{shot}" ') == dropped_files(f"~/{shot.name}") == [shot]
    others = [f"see {shot}", f"{escaped(shot)} is wrong", f"{escaped(shot)} /none", str(tmp_path), shot.name]
    for text in (*others, shot.as_uri().replace("//", "//elsewhere"), "", "/\0", "/dev/null", "file://["):
        assert dropped_files(text) == []


def test_under_wsl_a_path_of_windows_is_translated(tmp_path, shot, monkeypatch):
    dropped = f'"C:\\Users\\me\\{shot.name}"'
    assert dropped_files(dropped) == []
    program(tmp_path, monkeypatch, "wslpath", f'printf "%s\\n" "{tmp_path}/${{2##*me?}}"')
    assert dropped_files(dropped) == dropped_files(dropped.strip('"')) == [shot]
    assert dropped_files(shot.as_uri().replace(str(tmp_path), "/C:/Users/me")) == [shot]


def test_only_an_image_for_an_agent_goes_unasked_and_a_hidden_or_system_file_never(tmp_path, shot):
    (tmp_path / ".ssh").mkdir()
    key, hidden, notes, fake = (tmp_path / each for each in (".ssh/id", ".ssh/a.png", "notes", "fake.png"))
    for path in (key, notes, fake):
        path.write_text("text")
    hidden.write_bytes(png(1))
    (link := tmp_path / "link.png").symlink_to(key)

    def of(*files, to_agent=True, may_be_planted=False):
        return consent(files, to_agent=to_agent, may_be_planted=may_be_planted)

    assert of(shot) is Consent.GIVEN
    assert {of(shot, to_agent=False), of(shot, may_be_planted=True), of(hidden)} == {Consent.ASK}
    assert {of(notes), of(fake), of(shot, notes)} == {Consent.ASK}
    assert {of(key), of(link), of(shot, key), of(Path("/etc/hosts"))} == {Consent.NEVER}


PARTS = [START, END, b"\x1b", b"[", b"/tmp/a file", b"\x16", b"\x1b[118;5u", b"\x1b]l", b"\x1b[I", b"x" * 300]


@given(st.lists(st.sampled_from(PARTS) | st.binary(max_size=3)), st.lists(st.integers(1, 40), min_size=1))
def test_the_parser_loses_and_reorders_nothing_however_its_input_is_split(parts, sizes):
    parser, rest, pieces = PasteParser(), b"".join(parts), []
    for now in range(len(rest)):
        size = sizes[now % len(sizes)]
        pieces += (
            parser.feed(rest[:size], now) if size % 7 else [*parser.release(), *parser.feed(rest[:size], now)]
        )
        rest = rest[size:]
    assert b"".join(each.data for each in (*pieces, *parser.release())) == b"".join(parts)


def test_a_drop_is_found_wherever_a_read_ends():
    whole = paste("'/home/me/größer 1.png' ")
    for reads in [
        *([whole[:at], whole[at:]] for at in range(1, len(whole))),
        [bytes([each]) for each in whole],
    ]:
        parser = PasteParser()
        assert [piece for data in reads for piece in parser.feed(data, 0)] == [(Kind.DROP, whole)]


def test_keys_and_other_pastes_wait_for_nothing():
    parser = PasteParser()
    for data in (b"a", b"\x1b[A", START + b"some words \x16", b"/etc/hosts" + END):
        assert [(each.data, each.kind is Kind.CLIPBOARD) for each in parser.feed(data, 0)] == [(data, False)]


def test_keys_typed_during_an_upload_follow_the_file_in_order(person, shot):
    async def story():
        me = person()
        me.open.clear()
        me.type(b"see \x1b[I\x1b]11;rgb:00/00/00\x1b\\" + paste(shot))
        await me.sees("ctrl-c cancels; sending 0 B of")
        for keys in (b"and", b"\x16", b"\r"):
            me.type(keys)
        assert me.keys.startswith(b"see ") and START not in me.keys
        me.keys = b""
        me.open.set()
        assert await me.types() == paste("/there/1") + b" and" + paste("/there/2") + b" \r"
        assert me.sent == [png(1), png(2)] and me.statuses[-1] == ""

    asyncio.run(story())


@pytest.mark.parametrize("ctrl_c", [b"\x03", b"\x1b[99;5u"])
def test_ctrl_c_cancels_and_keeps_the_text_without_sending_the_prompt(person, shot, ctrl_c):
    async def story():
        me = person()
        me.open.clear()
        me.type(paste(shot))
        await me.sees("sending")
        assert await me.types(b" why\r", ctrl_c, b"?") == paste(shot) + b" why?"
        assert (me.sent, me.failures) == ([], ["the upload was cancelled"])

    asyncio.run(story())


def test_after_a_failure_the_text_is_pasted_as_it_was_and_the_cause_is_shown(person, shot):
    async def story():
        me = person()
        me.error = FleetError(Code.UNREACHABLE, "big is away")
        assert await me.types(paste(shot), b"!") == paste(shot) + b"!"
        assert me.failures == ["not sent: big is away"]
        os.truncate(shot, SIZE_LIMIT + 1)
        me = person()
        assert await me.types(paste(shot)) == paste(shot)
        assert "may have 100 MB" in me.failures[0]

    asyncio.run(story())


@pytest.mark.parametrize(
    ("answer", "sends", "rest"),
    [(b"\x19", True, b" "), (b"\x1b[121;5u", True, b" "), (b"y", False, b"y"), (b"\x1b[27u", False, b"")],
)
def test_another_file_goes_only_after_ctrl_y(person, tmp_path, answer, sends, rest):
    (notes := tmp_path / "notes.pdf").write_text("text")

    async def story():
        me = person()
        me.type(paste(notes))
        await me.sees("ctrl-y sends notes.pdf to big")
        me.type(b"\x1b[O\x1b[57442;5u")
        assert me.keys == b"\x1b[O\x1b[57442;5u"
        me.keys = b""
        assert await me.types(answer) == paste("/there/1" if sends else notes) + rest
        assert me.sent == [b"text"] * sends

    asyncio.run(story())


@pytest.mark.parametrize("keys", [b"\x16", b"\x1b[118;5u", b"\x1b[118;69:1u", b"\x1b[27;5;118~", START + END])
def test_the_clipboards_image_goes_only_to_an_agent_and_with_none_the_key_does(person, monkeypatch, keys):
    async def story():
        assert await person().types(keys) == paste("/there/1") + b" "
        assert await person(agent=None).types(keys) == keys
        me = person()
        monkeypatch.setattr(clipboard, "image", lambda: asyncio.sleep(0, b""))
        assert await me.types(keys) == keys

    asyncio.run(story())


def test_a_drop_without_brackets_counts_only_in_an_agent(person, shot):
    async def story():
        typed = shlex.quote(str(shot)).encode()
        assert await person().types(typed) == paste("/there/1") + b" "
        assert await person(agent=None).types(typed) == typed

    asyncio.run(story())


ANSWERS = {
    "a title": b"\x1b]l%s\x1b\\",
    "a title that ends itself": b"\x1b]l\x1b\\\x07%s\x1b\\",
    "a long title": b"\x1b]l\x07" + b"x" * 5000 + b"%s\x1b\\",
    "the clipboard": b"\x1b]52;c;%s\x07",
    "DECRQSS": b"\x1bP0$r%s\x1b\\",
    "with eight bits": b"\x900$r%s\x9c",
    "a false colour": b"\x1b]11;rgb:00%s\x07",
    "answerback": b"%s",
    "a paste that ends itself": START + b"words" + END + b"\x1b[I" * 2000 + b"%s" + END,
}


@pytest.mark.parametrize("answer", ANSWERS)
def test_nothing_is_sent_for_input_that_a_job_has_chosen(person, shot, answer):
    async def story():
        for forged in (paste(shot), b"\x16", b"\x1b[118;5u", START + END, bytes(shot)):
            whole = ANSWERS[answer] % forged
            at = whole.rindex(forged)
            for reads in ([whole], [whole[:at], forged, whole[at + len(forged) :]], [whole[:1], whole[1:]]):
                me = person()
                me.pasting.watch(b"\x05" if answer == "answerback" else b"")
                assert await me.types(*reads) == whole
                assert me.sent == me.statuses == []

    asyncio.run(story())


def test_a_terminals_answer_cannot_say_yes(person, tmp_path):
    (notes := tmp_path / "notes").write_text("text")

    async def story():
        me = person()
        me.type(paste(notes))
        await me.sees("ctrl-y")
        me.pasting.watch(b"\x05")
        assert await me.types(b"\x19") == paste(notes) + b"\x19" and me.sent == []

    asyncio.run(story())


@pytest.mark.parametrize(
    "write",
    [
        b"\x1b]52;c;%s\x07",
        b"\x1b]052;;%s\x1b\\",
        b"\xc2\x9d52;p;%s\x07",
        b"\x1b\n]5\n2;c;%s\x07",
        b"\x1b]5522;%s\x07",
    ],
)
@pytest.mark.parametrize("before", [b"", b" " * 200, b"\x01'"], ids=["plain", "padded", "quoted"])
def test_once_any_job_has_put_a_path_on_the_clipboard_an_image_is_asked_about(person, shot, write, before):
    async def story():
        other = person()
        for byte in write % base64.b64encode(before + bytes(shot)):
            other.pasting.watch(bytes([byte]))
        me = person()
        me.type(paste(shot))
        await me.sees("ctrl-y")
        assert await me.types() == paste(shot) and me.sent == []

    asyncio.run(story())


def test_other_output_leaves_an_image_to_go_at_once(person, shot):
    async def story():
        me = person()
        copied = base64.b64encode(b"see src/main.py, which has all of it" * 9)
        me.pasting.watch(
            b"\x1b]0;/a title\x07\x1b]8;;file:///a\x1b\\\x1b]52;c;?\x07\x1b]52;c;%s\x07" % copied
        )
        assert await me.types(paste(shot)) == paste("/there/1") + b" "

    asyncio.run(story())


@pytest.mark.parametrize("system", ["macOS", "WSL", "Wayland"])
def test_the_image_is_decoded_from_what_each_systems_program_prints(tmp_path, shot, monkeypatch, system):
    """These programs are stand-ins. test_dropping.py has the real xclip."""
    monkeypatch.delenv("DISPLAY", raising=False)
    name, script = {
        "macOS": ("osascript", f"echo '\u00abdata PNGf{png(1).hex().upper()}\u00bb'"),
        "WSL": ("powershell.exe", f"printf '%s\\r\\n' {base64.b64encode(png(1)).decode()}"),
        "Wayland": ("wl-paste", f"[ \"$3\" = image/png ] && exec cat '{shot}'; echo text/html image/png"),
    }[system]
    monkeypatch.setattr(clipboard, "sys", SimpleNamespace(platform="darwin") if system == "macOS" else sys)
    monkeypatch.setenv("WAYLAND_DISPLAY", "none")
    if system == "WSL":
        program(tmp_path, monkeypatch, "wslpath", "")
    for printed, expected in ((script, png(1)), ("echo no image", b""), ("exit 1", b"")):
        program(tmp_path, monkeypatch, name, printed)
        assert asyncio.run(clipboard.image()) == expected
