import pytest
from hypothesis import given
from hypothesis import strategies as st

from orca_controller.hosts.feed import FeedReader
from orca_controller.hosts.liveness import FRESH_SECONDS, Liveness
from orca_controller.hosts.reconnect import pause_after
from orca_controller.replicas.verdict import judge
from orca_proto.errors import FleetError
from orca_proto.v1.controller_pb2 import VERDICT_EXITED, VERDICT_LIVE, VERDICT_UNVERIFIABLE
from orca_proto.v1.model_pb2 import PHASE_EXITED, PHASE_RUNNING, JobRecord
from orca_proto.v1.relay_pb2 import Mutation, Snapshot

JOB = JobRecord(id="0" * 16, name="job", phase=PHASE_RUNNING)


@given(st.integers(0, 9), st.booleans(), st.none() | st.floats(0, 1e9))
def test_exited_needs_the_hosts_word_and_live_a_fresh_echo_too(phase, confirmed, age):
    liveness = Liveness(None if age is None else -age, "it is away")

    verdict, _ = judge(JobRecord(phase=phase), confirmed, liveness, now=0)

    assert (verdict == VERDICT_EXITED) == (confirmed and phase == PHASE_EXITED)
    assert (verdict == VERDICT_LIVE) == (
        confirmed and phase == PHASE_RUNNING and age is not None and age <= FRESH_SECONDS
    )


@pytest.mark.parametrize("away", [10, 600, 86400 * 365])
def test_no_length_of_silence_is_death(away):
    assert judge(JOB, True, Liveness(probe_sent_at=0), now=away) == (
        VERDICT_UNVERIFIABLE,
        "the host has stopped answering",
    )


def test_a_snapshot_counts_only_once_it_is_whole():
    reader = FeedReader()

    assert reader.snapshot(Snapshot(epoch="e", revision=4, jobs=[JOB])) is None
    assert reader.snapshot(Snapshot(epoch="e", revision=4, jobs=[JOB], last=True)) == ([JOB, JOB], [], True)
    assert reader.mutation(Mutation(epoch="e", revision=5)) == ([], [], False)  # a kind from a later version
    assert reader.mutation(Mutation(epoch="e", revision=6, job_removed=JOB.id)).removed == [JOB.id]


@pytest.mark.parametrize(
    "mutation",
    [
        Mutation(epoch="e", revision=6, job_changed=JOB),
        Mutation(epoch="e", revision=4, job_changed=JOB),
        Mutation(epoch="new", revision=5, job_changed=JOB),
        Mutation(epoch="e", revision=5, job_changed=JobRecord(id="../../etc", name="job")),
        Mutation(epoch="e", revision=5, job_changed=JobRecord(id=JOB.id, name="\x1b[2J")),
    ],
)
def test_a_gap_another_epoch_or_a_forged_record_is_not_applied(mutation):
    reader = FeedReader()
    reader.snapshot(Snapshot(epoch="e", revision=4, last=True))

    with pytest.raises(FleetError):
        reader.mutation(mutation)


@given(st.integers(0, 10**6), st.floats(0, 1))
def test_dials_back_off_to_3_seconds_and_after_ten_minutes_to_30(failures, jitter):
    assert pause_after(failures, 599, jitter) <= 3 and pause_after(failures, 601, jitter) <= 30
    assert pause_after(failures + 4, 599, jitter) >= 1.99 and pause_after(failures + 8, 601, jitter) >= 19.9
