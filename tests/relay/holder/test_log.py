"""The holder's writer against the relay's reader."""

import tempfile

from hypothesis import given
from hypothesis import strategies as st

from orca_relay.holder.files import JobFiles
from orca_relay.holder.log import LogWriter
from orca_relay.jobs import space
from orca_relay.terminal.output import Output

writes = st.lists(st.binary(max_size=300) | st.sampled_from([b"\n", b"a\nb\n"]), max_size=40)


def written(folder, pieces, limit):
    files = JobFiles(f"{folder}/job")
    files.prepare()
    writer, output = LogWriter(files, limit), Output(files, lambda: None)
    for piece in pieces:
        writer.append(piece)
    writer.close()
    output.grow(writer.end)
    return files, output


def read_all(output, step=1000):
    kept, lost = b"", 0
    while len(kept) + lost < output.end:
        data, missing = output.read(len(kept) + lost, step)
        kept, lost = kept + data, lost + missing
    return kept, lost


@given(writes, st.integers(1, 200).map(lambda size: size * 16), st.integers(1, 500))
def test_every_offset_is_the_right_byte_or_a_gap_at_the_start(pieces, limit, step):
    everything = b"".join(pieces)
    with tempfile.TemporaryDirectory() as folder:
        kept, lost = read_all(written(folder, pieces, limit)[1], step)

    assert kept == everything[lost:]
    assert min(len(everything), limit * 15 // 16) <= len(kept) <= limit


@given(writes, st.integers(0, 12))
def test_the_last_lines_are_those_of_tail(pieces, count):
    everything = b"".join(pieces)
    lines = [line + b"\n" for line in everything.split(b"\n")]
    lines[-1:] = filter(None, [lines[-1][:-1]])
    with tempfile.TemporaryDirectory() as folder:
        start = written(folder, pieces, 12_000)[1].last_lines(count)

    assert everything[start:] == b"".join(lines[-count:] if count else [])


def test_the_oldest_exited_logs_go_first_past_the_hosts_cap(tmp_path):
    logs = [written(tmp_path / name, [bytes(1000)], 1600) for name in ("new", "middle", "old")]

    space.cap_logs([files for files, _ in logs], limit=1500)

    assert [read_all(output)[1] for _, output in logs] == [0, 500, 1000]
