"""Transcripts and usage as text."""

import textwrap

from orca_fleet.client.models.conversations import Block, Spending, Usage
from orca_fleet.render import layout
from orca_proto.names import printable

# Some screens of a transcript, and quick on any link.
PAGE_BLOCKS = 200


def label(shown: Block) -> str:
    """Who speaks in a block, or else what it is."""
    kind = (shown.role or "assistant") if shown.type == "text" else shown.type.replace("_", " ")
    return layout.joined(" ", kind, shown.tool, "(failed)" if shown.failed else None)


def block(shown: Block) -> str:
    if shown.type == "notice":
        return f"[{printable(shown.text)}]"
    return printable(layout.joined("\n", f"{label(shown)}:", textwrap.indent(shown.text.rstrip(), "  ")))


def _cost(spent: Spending) -> str:
    if spent.cost_usd is None:
        return "unknown"
    known = f"${spent.cost_usd:.{2 if spent.cost_usd >= 1 else 4}f}"
    return known if spent.cost_complete else f"at least {known}"


def _unknown_parts(usage: Usage) -> list[str]:
    lines = []
    if unpriced := sum(each.unpriced_tokens for each in usage.usage):
        lines.append(f"The cost of {unpriced:,} tokens is unknown, as their agents have reported none.")
    if usage.uncovered:
        lines.append(f"These sums leave out {', '.join(usage.uncovered)}, which could not be asked.")
    if usage.left_out:
        lines.append("These sums leave out some conversations.")
    return lines


def usage_tables(usage: Usage) -> str:
    spent = [
        (
            each.key or "(no job)",
            *(f"{number:,}" for number in (each.messages, each.input_tokens, each.output_tokens)),
            *(f"{number:,}" for number in (each.cache_read_tokens, each.cache_write_tokens)),
            _cost(each),
        )
        for each in usage.usage
    ]
    quotas = [
        (
            each.host,
            each.agent,
            each.account,
            each.window,
            None if each.remaining is None else f"{each.remaining:.0%}",
            layout.when(each.resets_at),
        )
        for each in usage.quotas
    ]
    header = (usage.by.upper(), "MESSAGES", "INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE", "COST")
    left = layout.table(("HOST", "AGENT", "ACCOUNT", "WINDOW", "LEFT", "RESETS"), quotas)
    sums = "\n".join([layout.table(header, spent), *_unknown_parts(usage)])
    return f"{sums}\n\n{left}" if quotas else sums
