import pytest

from orca_relay.terminal.pace import Pace, has_calmed


def first_skip(bytes_a_second, link_bytes_a_second, window, seconds):
    """When a viewer of steady output would first be given a repaint."""
    pace = Pace()
    for step in range(1, int(seconds * 100)):
        elapsed = step / 100
        lag = max(1, (bytes_a_second - link_bytes_a_second) * elapsed)
        if pace.is_overrun(1000 + elapsed, bytes_a_second * elapsed, lag, window):
            return elapsed
    return None


@pytest.mark.parametrize(
    ("rate", "link", "window", "seconds"), [(1e6, 1e8, 1e6, 60), (1e5, 1.25e5, 2e4, 60), (5e7, 1e8, 1e6, 0.2)]
)
def test_output_that_the_link_carries_and_short_bursts_are_shown_whole(rate, link, window, seconds):
    assert first_skip(rate, link, window, seconds) is None


@pytest.mark.parametrize(("rate", "link", "window"), [(2e6, 1.25e5, 2e4), (5e7, 1e8, 1e6)])
def test_a_flood_or_an_overrun_link_turns_to_repaints_until_it_calms(rate, link, window):
    assert first_skip(rate, link, window, 60) < 0.35
    assert not has_calmed(rate / 30, window) and has_calmed(100, window)
