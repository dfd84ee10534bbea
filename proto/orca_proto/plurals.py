"""A number with its noun, for people."""


def count(number: int, noun: str, plural: str = "") -> str:
    """Gives "1 job" or "2 jobs". `plural` is for words that take more than an s, as in "jobs are"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number} {plural or noun + 's'}"
