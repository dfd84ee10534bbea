import pytest

from tests.compat import samples, surface

# They tell of this moment, this machine or this version, and not of what was stored.
OF_THE_MOMENT = {
    "observed_at",
    "contact",
    "reason",
    "hint",
    "evidence",
    "relay",
    "path",
    "size",
    "idle_seconds",
}
OF_THE_MOMENT |= {"load", "cores", "memory_total", "memory_available", "round_trip_ms"}
# What setup made is known by its ctime, which no copy keeps. It then counts as unsaved work.
OF_THE_MOMENT |= {"unsaved", "work"}


def lost(then, now, where=""):
    """What an answer had and no longer has. It may have gained keys, and a list may have grown."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then:
            if key not in now:
                yield f"{where}.{key} has gone"
            elif key not in OF_THE_MOMENT:
                yield from lost(then[key], now[key], f"{where}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(now) >= len(then):
        for at, pair in enumerate(zip(then, now, strict=False)):
            yield from lost(*pair, f"{where}[{at}]")
    elif then != now:
        yield f"{where} was {then!r}, and is {now!r}"


def test_the_commands_the_client_and_the_stored_formats_only_grow():
    now, frozen = surface.current(), surface.frozen()

    assert not surface.gone(frozen, now), "these were released, and have to stay"
    assert not sorted(now - frozen), "`python -m tests.compat` freezes these"


def test_a_command_may_come_to_need_less_but_not_more():
    less, more = "command stop needs []", "command stop needs ['argument 0']"

    assert surface.gone({more}, {less}) == []
    assert surface.gone({less}, {more}) == surface.gone({less}, set()) == [less]


def test_a_loss_is_found():
    assert list(lost({"a": [1, {"b": 2}], "c": 3}, {"a": [1, {"b": 4}, 5], "d": 6})) == [
        ".a[1].b was 2, and is 4",
        ".c has gone",
    ]


@pytest.mark.parametrize("name", ["1", "2", "3", "4"])
def test_what_a_released_version_stored_opens_whole_and_its_work_goes_on(lab, name):
    said = samples.thaw(samples.FOLDER / f"{name}.tar.xz", lab)
    lab.contact("local", "connected")

    assert "\n".join(lost(said, samples.answers(lab))) == ""
    assert "damaged" not in lab.cli("ps").err
    lab.cli("tasks", "approve", "begun.gated")
    lab.cli("tasks", "wait", "begun", status=1)
    assert lab.json("tasks", "show", "begun.gated")["summary"] == "pelican"
    lab.cli("merge", "work")
    assert (lab.cwd / "result").read_text() == "from the file b set up\n"
    again = lab.cli("run", "--wait", "--env-file", "job.env", *samples.START[-4:], status=7)
    assert again.out.startswith("from the file b set up")
