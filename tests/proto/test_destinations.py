import pytest

from orca_proto import destinations
from orca_proto.errors import FleetError


@pytest.mark.parametrize(
    ("written", "usual"),
    [
        (" Example.ORG. ", "example.org"),
        ("*.example.org:443", "*.example.org:443"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("[2001:DB8:0::1]:8080", "[2001:db8::1]:8080"),
        ("localhost:5432", "localhost:5432"),
    ],
)
def test_a_name_gets_its_usual_spelling(written, usual):
    assert destinations.check(written) == usual


@pytest.mark.parametrize(
    "written",
    [
        *("", "*", "*example.org", "a.*.org", "a..org", "a b", "a,b", "https://example.org", "example.org/x"),
        *("me@example.org", "a.org:0", "a.org:65536", "a.org:http", "256.0.0.1", "2130706433", "a" * 64),
        *("localhost", "127.0.0.1:22", "a.org\nb.org", "[::1", "\udc80"),
    ],
)
def test_a_malformed_name_is_refused_with_the_right_form(written):
    with pytest.raises(FleetError, match="cannot be allowed") as refusal:
        destinations.check(written)
    assert "Write it as" in refusal.value.hint


@pytest.mark.parametrize(
    ("rule", "allowed", "refused"),
    [
        ("a.org", ["a.org:22", "a.org:443"], ["x.a.org:443", "xa.org:443", "a.org.evil.test:443"]),
        ("a.org:443", ["a.org:443"], ["a.org:80", "a.org"]),
        ("*.a.org", ["x.a.org:443", "x.y.a.org:80", "*.y.a.org"], ["a.org:443", "xa.org:443", "*.org"]),
    ],
)
def test_a_rule_covers_only_what_it_names(rule, allowed, refused):
    found = [each for each in allowed + refused if destinations.is_allowed(destinations.parse(each), [rule])]
    assert found == allowed
