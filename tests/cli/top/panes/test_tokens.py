import pytest
from hypothesis import given
from hypothesis import strategies as st

from orca_fleet.top.panes import tokens
from orca_fleet.top.panes.outer import Outer

WHOLE = [
    b"a",
    b"\r",
    b"\x1c",
    "é".encode(),
    "漢".encode(),
    "🙂".encode(),
    b"\x1bb",
    b"\x1b[A",
    b"\x1bOP",
    b"\x1b[13;2u",
    b"\x1b[97;1:3u",
    b"\x1b[<0;200;50M",
    b"\x1b]11;rgb:ffff/ffff/ffff\x1b\\",
    b"\x1b[200~one\x1c\x1b[<0;1;1M\rtwo\x1b[201~",
]


def cut(data, places):
    edges = [0, *sorted(place % (len(data) + 1) for place in places), len(data)]
    tokenizer = tokens.Tokenizer()
    found = [token for a, b in zip(edges, edges[1:], strict=False) for token in tokenizer.feed(data[a:b])]  # noqa: RUF007
    return found, tokenizer


@given(st.lists(st.sampled_from(WHOLE)), st.lists(st.integers(0, 1000)))
def test_keys_come_out_whole_however_they_were_read(keys, places):
    found, tokenizer = cut(b"".join(keys), places)
    assert found == keys and tokenizer.patience is None


@given(
    st.lists(st.sampled_from([*WHOLE, b"\x1b", b"[", b"]1", b"\xe6", b"\xff", b"\x1b[200~"])),
    st.lists(st.integers()),
)
def test_no_byte_is_lost_or_changed(pieces, places):
    found, tokenizer = cut(b"".join(pieces), places)
    assert b"".join(found + tokenizer.flush()) == b"".join(pieces)


def test_escape_waits_far_less_than_a_sequence_that_is_surely_unfinished():
    escape, split = cut(b"\x1b", [])[1], cut(b"\x1b[<0;1", [])[1]
    assert escape.patience < 0.05 < split.patience and escape.flush() == [b"\x1b"]


@pytest.mark.parametrize(
    ("token", "keys"),
    [
        (b"\x1b", ["escape"]),
        (b"\x1b[27u", ["escape"]),
        (b"\x1b[13;2u", ["shift+enter"]),
        (b"\x1b[115;1:3u", []),
        (b"\x1b[1;2;3s", []),
    ],
)
def test_the_lists_get_only_keys_that_were_pressed(token, keys):
    assert [event.key for event in tokens.as_events(token)] == keys


def test_answers_tell_what_the_terminal_can_do():
    outer = Outer()
    assert not outer.passes(b"\x1b[?0u") and not outer.learn(b"\x1b[97u")
    assert all(map(outer.learn, [b"\x1b[?0u", b"\x1b]11;rgb:ff/8080/0\x07", b"\x1b[?2027;3$y"]))
    assert outer.passes(b"\x1b[?0u") and outer.background == (255, 128, 0) and outer.joins_clusters
