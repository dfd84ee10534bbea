from orca_proto.plurals import count


def test_only_one_is_singular():
    assert [count(number, "job") for number in range(3)] == ["0 jobs", "1 job", "2 jobs"]


def test_an_irregular_plural_is_used_as_given():
    assert [count(number, "job is", "jobs are") for number in (1, 2)] == ["1 job is", "2 jobs are"]
