"""`Fleet`, and the client's own rules."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orca_fleet import Fleet, FleetError
from orca_fleet.client import project_file, user_files
from orca_fleet.client.text import PlainText
from orca_machine.git.checkout import without_credentials

PIECES = [
    b"a",
    b"\r",
    b"\n",
    b"\x1b[1;31m",
    b"\x1b[2J",
    b"\x1b]0;title\x07",
    b"\x1b]8;;x\x1b\\",
    b"\x1b(B",
    b"\x07",
    "é£".encode(),
]


def test_a_program_runs_a_job_from_start_to_removal(lab):
    lab.cli("controller", "start")
    with Fleet(lab.home) as fleet:
        job = fleet.run(
            ["sh", "-c", 'read name; echo "$GREETING, $name"'],
            name="hi",
            cwd=lab.cwd,
            env={"GREETING": "Hello"},
            tty=False,
        )
        fleet.send("hi", "you", enter=True)
        (ended,) = fleet.wait(job.id, timeout=60)

        assert (job.verdict, ended.exit_code, b"".join(fleet.logs("hi"))) == ("live", 0, b"Hello, you\n")
        events = (event.type for event in fleet.events(follow=True) if event.job == "hi")
        assert list(itertools.islice(events, 2)) == ["job.started", "job.exited"]
        assert fleet.remove("hi")[0].id == job.id and fleet.jobs(all=True) == []
        for command in ("a string", ["x" * 200_000], ["nul\0"]):
            with pytest.raises(FleetError) as refusal:
                fleet.run(command, cwd=lab.cwd)
            assert refusal.value.code == "bad_input"


def test_a_megabyte_of_input_arrives_whole(lab):
    data = bytes(range(256)) * 4096
    lab.run("copy", "cat", "--no-tty")
    with Fleet(lab.home) as fleet:
        with pytest.raises(FleetError, match="at most 1 MiB"):
            fleet.send("copy", data + b"!")
        fleet.send("copy", data, eof=True)

        assert b"".join(fleet.logs("copy", follow=True)) == data


@given(st.lists(st.sampled_from(PIECES), max_size=12), st.booleans())
def test_plain_text_is_the_same_whole_and_a_byte_at_a_time(pieces, colour):
    data = b"".join(pieces) + b"."
    bytewise = PlainText(keep_colour=colour)

    whole = PlainText(keep_colour=colour).feed(data)

    assert b"".join(bytewise.feed(bytes([byte])) for byte in data) == whole
    assert whole.count(b"\x1b") == colour * pieces.count(b"\x1b[1;31m") and b"title" not in whole
    assert whole.decode().count("é£") == pieces.count("é£".encode())


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        ("https://token@example.invalid/a.git", "https://example.invalid/a.git"),
        ("https://me:p@ss@example.invalid:8443/a.git?x=y", "https://example.invalid:8443/a.git"),
        ("ssh://git:secret@example.invalid/a.git", "ssh://git@example.invalid/a.git"),
        ("helper::https://me:secret@example.invalid/a", "helper::https://example.invalid/a"),
        ("git@example.invalid:a.git", "git@example.invalid:a.git"),
        ("file:///srv/a.git", "file:///srv/a.git"),
    ],
)
def test_a_remotes_address_loses_its_credentials_and_nothing_else(url, sent):
    assert without_credentials(url) == sent


@pytest.mark.parametrize(
    "saved",
    [
        b"A=1\nB=two $words\n",
        b"\xef\xbb\xbfA=1\r\nB=two $words",
        b"# note\n\nexport A = 1  # why\n  B='two $words'\n",
        b'A="1"\rB="two $words"\r',
    ],
)
def test_a_file_of_variables_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "env").write_bytes(saved)

    assert user_files.variables(tmp_path / "env") == {"A": "1", "B": "two $words"}


@pytest.mark.parametrize(
    ("read", "saved", "cause"),
    [
        (user_files.variables, b"A=1\n\nB s3cret\n", "line 3"),
        (user_files.variables, b'A="s3cret\n', "line 1"),
        (user_files.variables, "A=s3cret".encode("utf-16"), "UTF-8"),
        (user_files.variables, b"A=" + b"x" * (1 << 20), "larger than"),
        (project_file.project_settings, b"hots = 'big'", "unknown field `hots`"),
        (project_file.project_settings, b"[env]\nN = 3", "Expected `str`"),
        (project_file.project_settings, b"host = big", "line 1"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_be_read_is_refused_with_its_cause_and_no_value(tmp_path, read, saved, cause):
    (tmp_path / "file").write_bytes(saved)

    with pytest.raises(FleetError) as refusal:
        read(tmp_path / "file")

    assert cause in refusal.value.message and "s3cret" not in refusal.value.message
