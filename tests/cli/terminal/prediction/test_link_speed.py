from orca_fleet.terminal.prediction.link_speed import LinkSpeed


def after(round_trips, output_bytes=0):
    link = LinkSpeed()
    for number, seconds in enumerate(round_trips, 1):
        link.sent(number, 10.0 * number)
        link.output_bytes += output_bytes
        link.received(number, 10.0 * number + seconds)
    return link


def test_a_link_is_slow_after_three_slow_answers_in_a_row():
    assert after([0.001, 0.15, 0.15, 0.15]).is_slow
    assert not after([0.15, 0.15, 0.02, 0.15, 0.15]).is_slow


def test_it_is_fast_again_only_after_three_that_are_clearly_fast():
    assert after([0.15] * 3 + [0.035] * 3 + [0.01] * 2).is_slow
    assert not after([0.15] * 3 + [0.01] * 3).is_slow


def test_answers_that_waited_behind_bulk_output_do_not_count():
    assert not after([0.15] * 3, output_bytes=1 << 20).is_slow


def test_a_fast_link_is_timed_seldom():
    link = after([0.001])
    assert not link.wants_sample(11.0) and link.wants_sample(13.0)
