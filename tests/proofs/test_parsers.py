import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.proofs.parsers import PARSERS, feed

# What random bytes never are: too deep, too long a number, half a character, a value of another type.
HARD = [b"[" * 5000, b"{a=" * 5000, b"9" * 5000, b"\\ud800", b"\\u0000", b"\xff", b"\0", b"\r", b'"', b"("]
HARD += [b"-1", b"1e999", b"nan", b"inf", b"null", b"true", b"[]", b"{}", b'""', b"1979-05-27", b"\xc2\xb2"]
edits = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 8), st.sampled_from(HARD) | st.binary(max_size=4)), max_size=3
)


@pytest.mark.parametrize("name", PARSERS)
def test_each_sample_is_read(name):
    function, samples = PARSERS[name]
    for sample in samples:
        assert function(sample) is None


@pytest.mark.parametrize("name", PARSERS)
@given(st.integers(0, 9), edits)
def test_an_edited_sample_is_read_or_refused(name, which, edits):
    samples = PARSERS[name][1]
    data = samples[which % len(samples)]
    for where, removed, added in edits:
        at = int(where * len(data))
        data = data[:at] + added + data[at + removed :]
    feed(name, data)


@pytest.mark.parametrize("name", ["plan", "project", "agents"])
def test_any_value_in_any_place_of_a_toml_file_is_read_or_refused(name):
    lines = PARSERS[name][1][0].splitlines()
    for at, line in enumerate(lines):
        for value in HARD if b" = " in line else ():
            feed(name, b"\n".join([*lines[:at], line.partition(b"=")[0] + b"= " + value, *lines[at + 1 :]]))


@pytest.mark.extended
def test_a_bounded_run_of_the_fuzzer_finds_nothing(tmp_path):
    pytest.importorskip("atheris", reason="it has wheels only for Linux on x86-64")
    argv = [sys.executable, "-m", "tests.proofs.parsers", tmp_path, "-runs=20000", "-seed=1", "-max_len=600"]
    done = subprocess.run(
        argv, cwd=Path(__file__).parents[2], capture_output=True, env={"PYTHONHASHSEED": "0"}
    )
    said = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == 0 and "Done 20000 runs" in said, said[-4000:]
