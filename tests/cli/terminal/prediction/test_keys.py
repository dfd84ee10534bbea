import pytest

from orca_fleet.terminal.prediction.keys import OTHER, Key, KeyReader, Kind


def text(characters):
    return [Key(Kind.TEXT, each) for each in characters]


@pytest.mark.parametrize(
    ("data", "keys"),
    [
        (b"a ~", text("a ~")),
        (b"\x1b[97u\x1b[97;1:2u\x1b[97:65;2u\x1b[97;65;65u\x1b[27;2;65~", text("aaAAA")),
        (b"\x7f\x08\x1b[127u\x1b[127;129u", [Key(Kind.BACKSPACE)] * 4),
        (b"\x1b[D\x1bOD\x1b[1;1:1D\x1b[1;129D", [Key(Kind.LEFT)] * 4),
        (b"\x1b[1;5D\x1b[97;5u\x1b[97;2u\x1bb\x1b[3~\x1b[57399u\x1b[9999999u\xff", [OTHER] * 8),
        (b"\x1b[1;1:3D\x1b[127;1:3u\x1b[13;1:3u\x1b[57442;5u", []),
        (
            b"\x1b[?62;22c\x1b[?7u\x1b[?2026;2$y\x1b]11;rgb:0/0/0\x1b\\\x1bP>|term\x1b\\\x1b[<64;1;1M\x1b[O",
            [],
        ),
    ],
    ids=["text", "encoded text", "backspace", "left", "others", "releases", "reports"],
)
def test_each_encoding_of_a_key_is_read(data, keys):
    assert KeyReader().read(data) == keys


def test_a_paste_has_no_text_in_however_many_reads_it_comes():
    reader = KeyReader()
    pieces = [b"\x1b[200~se", b"cret", b"\x1b[20", b"1~", b"a"]
    assert [reader.read(piece) for piece in pieces] == [[OTHER]] * 4 + [text("a")]
