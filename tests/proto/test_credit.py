"""The window, on a simulated link with an endless buffer."""

import asyncio

import pytest

from orca_proto.credit import LEAST_WINDOW, QUEUE_SECONDS, URGENT_FRAME, Credit, Window


def flood(window, bytes_a_second, round_trip, rounds=60):
    """Keeps the window full. Returns the share of the link that was used, and the time spent queueing."""
    for _ in range(rounds):
        size = window.size
        taken = max(round_trip, size / bytes_a_second)
        for _ in range(4):
            window.acknowledge(size / 4, taken, was_full=True)
    return size / taken / bytes_a_second, taken - round_trip


@pytest.mark.parametrize(("bits", "round_trip"), [(1e6, 0.15), (1e7, 0.02), (1e8, 0.1), (1e9, 0.0005)])
def test_the_window_fills_the_link_and_keeps_its_queue_short(bits, round_trip):
    window = Window()
    window.acknowledge(0, round_trip, was_full=False)

    used, queue = flood(window, bits / 8, round_trip)

    assert used > 0.99 and queue <= 1.1 * max(QUEUE_SECONDS, round_trip / 4)


def test_the_window_follows_a_link_that_becomes_narrower_or_longer():
    window = Window()
    flood(window, 1e7, 0.02)

    assert flood(window, 1e6, 0.02)[1] < 0.025
    assert flood(window, 1e6, 0.2, rounds=200)[0] > 0.99


def test_an_idle_link_earns_no_window():
    window = Window()
    for _ in range(1000):
        window.acknowledge(100, 0.01, was_full=False)

    assert window.size == 2 * LEAST_WINDOW


def test_a_keystroke_passes_bulk_that_waits_for_credit():
    async def scenario():
        marks = []
        credit = Credit(marks.append)
        await credit.spend(2 * LEAST_WINDOW)
        bulk = asyncio.create_task(credit.spend(URGENT_FRAME + 1))
        await asyncio.sleep(0)
        await credit.spend(1)
        waited = not bulk.done()
        credit.echoed(marks[-1])
        await bulk
        return waited

    assert asyncio.run(scenario())
