"""A row of the table: the samples of one piece of work, and the goal that they are held against."""

import statistics


def row(work, unit, samples, *, at_most=None, at_least=None, judged=statistics.median):
    """`judged` picks the figure that has to meet the goal."""
    figure, reach, met = judged(samples), None, None
    if at_most is not None:
        reach, met = f"at most {at_most:g}", figure <= at_most
    elif at_least is not None:
        reach, met = f"at least {at_least:g}", figure >= at_least
    return {
        "work": work,
        "unit": unit,
        "median": statistics.median(samples),
        "least": min(samples),
        "most": max(samples),
        "samples": len(samples),
        "reach": reach and reach + " each" * (judged is max),
        "met": met,
    }


def each_way(work, unit, samples):
    return [row(f"{work}, {way}", unit, each) for way, each in samples.items()]


def against(work, samples, way, **goal):
    """Ours over the other's, round by round."""
    ratios = [ours / theirs for ours, theirs in zip(samples["orca-fleet"], samples[way], strict=True)]
    return row(f"{work}, against {way}", "times", ratios, **goal)


def _figure(number):
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def as_markdown(each):
    spread = f"{_figure(each['least'])} to {_figure(each['most'])}" if each["samples"] > 1 else ""
    reach = f"{each['reach']}: {'met' if each['met'] else 'MISSED'}" if each["reach"] else ""
    return f"| {each['work']} | {_figure(each['median'])} {each['unit']} | {spread} | {reach} |"
