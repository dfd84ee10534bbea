"""`usage` as a user meets it."""

from tests.lab.transcripts import append, said


def test_a_sum_with_unknown_parts_says_so(lab, fakes, big):
    def conversation(name, tokens, *more):
        reply = said(1, "x", "assistant", id=name, usage={"input_tokens": tokens})
        append(lab.laptop / f".claude/projects/work/{name}.jsonl", reply, *more)

    conversation("ended", 10, {"type": "cost-state", "totalCostUSD": 1.5})
    assert lab.cli("usage").out.endswith("  $1.50\n") and lab.json("usage")["complete"]

    conversation("running", 3_000_000)
    fakes.run("mute", host="local")
    big.link.cut()
    text, usage = lab.cli("usage").out, lab.json("usage")
    assert "at least $1.50" in text and "3,000,000 tokens is unknown" in text and "leave out big" in text
    (row,) = usage["usage"]
    assert (row["cost_usd"], row["cost_complete"], row["unpriced_tokens"]) == (1.5, False, 3_000_000)
    assert (usage["complete"], usage["uncovered"]) == (False, ["big"]) and "mute" in usage["left_out"][0]
    assert "0?/4" in lab.cli("hosts", "list").out
