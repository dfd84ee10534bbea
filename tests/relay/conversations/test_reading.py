"""Transcripts, the index and usage, on files as the agents write them."""

import contextlib
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orca_relay.agents import adapters
from orca_relay.agents.events import Event, Kind, Tokens, on_wire
from orca_relay.agents.transcripts import compression, lines
from orca_relay.conversations import transcript_transfer, usage
from orca_relay.conversations.index import Index, Login
from orca_relay.conversations.transcript import Transcript
from tests.lab.transcripts import append, said

READERS = {name: adapters.find(name).transcript_store({}).read_line for name in ("claude", "codex", "gemini")}
CLAUDE = READERS["claude"]
ID = "01a2af74-7557-7381-a911-ea33bdea7012"


def read(transcript, path, reader=CLAUDE):
    blocks = list(transcript.of_file(path, reader).blocks)
    return blocks if transcript.at_end else blocks + read(transcript, path, reader)


def texts(transcript, path):
    return [each.text for each in read(transcript, path)]


def test_claude_codex_and_gemini_give_the_same_blocks(tmp_path):
    def item(**payload):
        return {"type": "response_item", "payload": payload}

    call = {"id": "c", "name": "sh", "args": {"a": 1}}
    result = {"status": "success", "result": [{"functionResponse": {"response": {"output": "out"}}}]}
    reply = {"id": "2", "type": "gemini", "content": "", "thoughts": [{"description": "hm"}]}
    files = {
        "claude": [
            said(
                1, [{"type": "text", "text": "hi"}, {"type": "image", "source": {"media_type": "image/png"}}]
            ),
            said(2, [{"type": "thinking", "thinking": "hm"}], "assistant"),
            said(3, [{"type": "tool_use", "id": "c", "name": "sh", "input": {"a": 1}}], "assistant"),
            said(4, [{"type": "tool_result", "tool_use_id": "c", "content": "out"}]),
        ],
        "codex": [
            item(type="message", role="user", content=[{"text": "<environment_context>"}, {"text": "hi"}]),
            item(
                type="message",
                role="user",
                content=[{"type": "input_image", "image_url": "data:image/png;x"}],
            ),
            item(type="reasoning", summary=[{"text": "hm"}]),
            item(type="function_call", call_id="c", name="sh", arguments='{"a": 1}'),
            item(type="function_call_output", call_id="c", output="out"),
        ],
        "gemini": [
            {
                "id": "1",
                "type": "user",
                "content": [{"text": "hi"}, {"inlineData": {"mimeType": "image/png"}}],
            },
            *(reply, reply | {"toolCalls": [call]}, reply | {"toolCalls": [call | result]}),
        ],
    }
    wanted = [
        ("text", "hi"),
        ("image", "image/png"),
        ("thinking", "hm"),
        ("tool_call", '{"a": 1}'),
        ("tool_result", "out"),
    ]
    for format, content in files.items():
        path = append(tmp_path / format, {"type": "from-the-future"}, *content)
        for tail in (None, 0, 1, 2, 4, 9):
            blocks = read(Transcript(None, tail), path, READERS[format])
            assert [(each.kind, each.text) for each in blocks] == wanted[
                0 if tail is None else max(0, 5 - tail) :
            ]


def test_a_reader_follows_half_written_lines_damage_and_rotation(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "LINE_LIMIT", 1000)
    path, transcript = append(tmp_path / "t", said(1, "one"), said(2, "two")[:30]), Transcript(None, 5)
    assert texts(transcript, path) == ["one"] and transcript.unfinished
    append(path, said(2, "two")[30:], "\0\0garbage\n", said(3, "x" * 5000), said(4, "four"))
    two, damaged, long, four = texts(transcript, path)
    assert (two, four) == ("two", "four") and "is damaged" in damaged and "is longer" in long
    assert texts(Transcript(None, 3), path) == [damaged, long, "four"]

    append(tmp_path / "new", said(1, "one"), said(4, "four"), said(5, "five")).replace(path)
    assert texts(transcript, path)[1:] == ["five"]
    path.write_text(said(6, "six"))
    assert texts(transcript, path)[1:] == ["six"]
    append(path, said(7, "seven"))
    assert texts(Transcript(transcript.cursor, 100), path) == ["seven"]


_KEYS = ["type", "message", "content", "payload", "text", "id", "role", "usage", "input_tokens", "info"]
_KEYS += ["toolCalls", "result", "tokens", "timestamp"]
_WORDS = ["user", "assistant", "gemini", "response_item", "event_msg", "token_count", "message"]
_WORDS += ["tool_result", "\ud800"]
_VALUES = st.recursive(
    st.sampled_from(_WORDS) | st.none() | st.floats() | st.integers(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_KEYS), inner, max_size=5),
)


@given(st.sampled_from(_WORDS), st.dictionaries(st.sampled_from(_KEYS), _VALUES))
def test_a_line_of_any_shape_gives_blocks_that_can_be_sent(kind, line):
    for reader in READERS.values():
        assert all(on_wire(each).kind for each in reader(line | {"type": kind}))


@pytest.fixture
def indexed(tmp_path):
    logins = [
        Login("default", adapters.find(each).transcript_store({"HOME": str(tmp_path)})) for each in READERS
    ]
    index = Index(tmp_path / "index")

    def search(query):
        assert index.refresh(logins, 60) == 0
        return [each.conversation for each in index.search(query, "", 10)]

    return index, logins, search, tmp_path / ".claude/projects/p"


def test_a_search_takes_every_word_as_text_and_follows_the_files(indexed):
    index, _, search, folder = indexed
    old = append(
        folder / "old.jsonl", said(1, "the login bug"), said(2, "x " * 9000), said(3, "a café NEAR here")
    )
    append(folder / "new.jsonl", "damaged\n", said(9, "bug in the login"))
    append(folder / "new/subagents/agent-1.jsonl", said(8, "a walrus"))
    assert search("") == search("LOGIN bug") == ["new", "old"]
    assert search('"login bug"') == search("login cafe") == search("NEAR(") == search('here" -') == ["old"]
    assert search("walrus login") == ["new"]
    assert search("login OR nothing") == search("text:login") == search("*") == search("log*") == []
    (found, _) = index.search("login", "claude", 10)
    assert (found.title, found.excerpt, found.damaged) == ("bug in the login", "bug in the login", 1)

    # Only the end is read again, so a change before it goes unseen.
    with old.open("r+") as file:
        file.write(said(1, "the LOGON bug"))
    append(old, said(20, "a pelican"))
    assert (search("pelican login"), search("logon")) == (["old"], [])
    old.write_text(said(21, "afresh"))
    assert (search("pelican"), search("afresh")) == ([], ["old"])
    old.unlink()
    assert search("") == ["new"]


def test_a_first_index_that_runs_out_of_time_has_the_newest_and_goes_on(indexed):
    index, logins, search, folder = indexed
    for number in range(3):
        os.utime(append(folder / f"c{number}.jsonl", said(number, "same")), (number, number))
    assert index.refresh(logins, 0) == 2
    assert [each.conversation for each in index.search("same", "", 10)] == ["c2"]
    assert search("same") == ["c2", "c1", "c0"]


def test_a_rollout_that_codex_has_compressed_is_found_read_and_moved(indexed, tmp_path):
    index, logins, search, _ = indexed
    codex = next(each.transcripts for each in logins if each.transcripts.format == "codex")
    name, turns = f"sessions/2026/01/01/rollout-x-{ID}.jsonl", [f"word{n} {'x ' * 9000}" for n in range(5)]
    messages = ({"type": "message", "role": "user", "content": [{"text": each}]} for each in turns)
    plain = append(codex.home / name, {"type": "session_meta", "payload": {"id": ID, "cwd": "/there"}})
    whole = append(plain, *({"type": "response_item", "payload": each} for each in messages)).read_bytes()
    (packed := plain.with_suffix(".jsonl.zst")).write_bytes(compression.zstd.compress(whole))
    assert [each.path for each in codex.sources()] == [str(plain)]
    plain.unlink()

    assert 0 in (index.refresh(logins, 0) for _ in range(10))  # each goes on from where the last ended
    assert search("word0 word4") == [ID] and codex.folder_of(codex.find(ID)) == "/there"
    for tail, expected in ((None, turns), (2, turns[-2:])):
        with contextlib.closing(Transcript(None, tail)) as transcript:
            blocks = read(transcript, packed, READERS["codex"])
        assert [each.text.split() for each in blocks] == [each.split() for each in expected]

    assert transcript_transfer.files(codex, ID, tmp_path) == {name: packed}
    for sent, kept in ((whole + b"{}\n", plain), (whole[:1000], packed)):
        plain.unlink(missing_ok=True)
        packed.write_bytes(compression.zstd.compress(whole))
        transcript_transfer.write(tmp_path / "arriving", name, 0, sent)
        transcript_transfer.place(tmp_path / "arriving", codex, ID, tmp_path)
        assert list(plain.parent.iterdir()) == [kept]

    packed.write_bytes(compression.zstd.compress(whole)[:-9])
    search("")
    assert "cannot be unpacked" in index.troubles[0]


def test_usage_counts_each_message_once_and_outlasts_its_file(indexed, tmp_path):
    index, _, search, folder = indexed

    def reply(number, output):
        return said(number, "x", "assistant", id="m1", usage={"input_tokens": 10, "output_tokens": output})

    def costs(total):
        return {"type": "cost-state", "totalCostUSD": total}

    first = append(folder / "a.jsonl", reply(1, 0), reply(2, 7), costs(0.25), costs(0.25), costs(1.0))
    append(folder / "fork.jsonl", reply(2, 7))
    info = {
        "total_token_usage": {"total_tokens": 105},
        "last_token_usage": {"input_tokens": 100, "cached_input_tokens": 60, "output_tokens": 5},
    }
    limits = {"primary": {"used_percent": 40.0, "window_minutes": 300, "resets_at": 2000}}
    count = {"type": "event_msg", "payload": {"type": "token_count", "info": info, "rate_limits": limits}}
    append(tmp_path / f".codex/sessions/2026/01/01/rollout-x-{ID}.jsonl", count, count)
    search("")
    first.unlink()
    search("")
    rows = usage.spent(index.database, 0, utc_offset=-9 * 3600, by_day=True)
    assert [
        (each.agent, each.messages, each.input, each.cache_read, each.output, each.cost) for each in rows
    ] == [
        ("claude", 1, 10, 0, 7, 1.0),
        ("codex", 1, 40, 60, 5, 0),
    ]
    assert rows[0].day == "2027-01-14" and not rows[1].HasField("cost")
    assert [(each.name, each.used) for each in usage.quotas(index.database, 1000)] == [("5h", 0.4)]
    assert usage.quotas(index.database, 3000) == []


def test_tokens_that_no_reported_cost_covers_are_counted_as_unpriced(indexed):
    index, _, search, folder = indexed

    def reply(key, day=1, hour=1, **more):
        line = json.loads(said(1, "x", "assistant", id=key, usage={"input_tokens": 100}))
        return line | {"uuid": key, "timestamp": f"2027-01-{day:02}T{hour:02}:00:00Z", **more}

    def total(cost, tokens):
        return {"type": "cost-state", "totalCostUSD": cost, "modelUsage": {"model": {"inputTokens": tokens}}}

    def rows(by):
        found = usage.spent(index.database, 0, utc_offset=0, by_day=by == "day")
        return {getattr(each, by): (each.cost, each.unpriced) for each in found}

    append(folder / "whole.jsonl", reply("w1"), total(1, 100))
    append(folder / "running.jsonl", reply("r1"), total(1, 100), reply("r2", hour=2))
    killed = [reply("k1"), reply("k2", hour=2), total(1, 100), reply("k3", hour=3), total(2, 200)]
    append(folder / "killed.jsonl", *killed)
    copy = reply("w1", requestSessionId="whole")
    append(
        folder / "theirs.jsonl", copy, reply("t1", hour=2), total(2, 200), reply("t2", hour=3), total(3, 300)
    )
    append(folder / "ours.jsonl", copy, reply("o1", hour=2), total(2, 200))
    append(folder / "overnight.jsonl", reply("n1", day=2), reply("n2", day=3), total(2, 200))
    usage.inherit(index.database, {"ours": 1})
    search("")
    for name, cost in (("priced", 0.5), ("zero", 0), ("silent", None)):
        used = Event(Kind.USAGE, key=name, at=1.9e9, tokens=Tokens(3, 4), cost=cost)
        usage.add(index.database, usage.Spender("opencode", "", name), used)

    assert rows("conversation") == {
        "whole": (1, 0),
        "running": (1, 100),
        "killed": (2, 100),
        "theirs": (1, 100),
        "ours": (1, 0),
        "overnight": (2, 0),
        "priced": (0.5, 0),
        "zero": (0, 7),
        "silent": (0, 7),
    }
    assert (rows("day")["2027-01-02"], rows("day")["2027-01-03"]) == ((0, 100), (2, 0))
