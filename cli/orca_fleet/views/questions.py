"""An agent's question, as a form to fill in."""

from dataclasses import dataclass

from orca_fleet.client.models.jobs import Question
from orca_proto.questions import FIELD


@dataclass(frozen=True)
class Choice:
    # What to answer for it.
    answer: str
    label: str
    description: str = ""


@dataclass(frozen=True, kw_only=True)
class Asked(Question):
    # The text without the descriptions of the options. None if it has none.
    heading: str | None
    # The options, but for those that are only a field for words.
    choices: list[Choice]
    takes_words: bool


def as_form(question: Question, text: str, options: list[str]) -> Asked:
    """`text` and `options` are the question's own, as they are to be shown."""
    heading, _, explained = text.rpartition("\n\n") if question.kind == "question" else ("", "", "")
    pairs = [
        (label, line.removeprefix(f"{label}: "))
        for line in explained.splitlines()
        for label in options
        if line.startswith(f"{label}: ")
    ]
    descriptions = dict(pairs) if heading and len(dict(pairs)) == len(explained.splitlines()) else {}
    choices = [
        Choice(label if question.kind == "screen" else str(number), label, descriptions.get(label, ""))
        for number, label in enumerate(options, 1)
        if not FIELD.match(label)
    ]
    has_field = question.kind in ("question", "screen") or len(choices) < len(options)
    return Asked(
        id=question.id,
        kind=question.kind,
        text=text,
        options=options,
        several=question.several,
        heading=heading if descriptions else None,
        choices=choices,
        takes_words=has_field and not question.several,
    )
