"""The rows that compare us with another way, as bars on a scale of doublings."""

import math
from xml.sax.saxutils import escape

_MIDDLE, _DOUBLING, _LINE, _WIDTH = 610, 38, 22, 1000
# In the others a smaller ratio is the better one.
_RATES = ("MB ", "tasks")


def _text(x, y, words, anchor):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def drawn(rows):
    compared = [each for each in rows if ", against " in each["work"] and each["unit"] == "times"]
    height = _LINE * (len(compared) + 2)
    parts = [_text(_MIDDLE - 8, 16, "slower", "end"), _text(_MIDDLE + 8, 16, "orca-fleet is faster", "start")]
    for number, each in enumerate(compared, 2):
        is_rate = any(word in each["work"] for word in _RATES)
        gain = each["median"] if is_rate else 1 / each["median"]
        length, y = _DOUBLING * math.log2(gain), _LINE * number
        left, colour = _MIDDLE + min(0, length), "#2a7f62" if gain >= 1 else "#c0563b"
        parts += [
            _text(8, y, each["work"], "start"),
            f'<rect x="{left:.0f}" y="{y - 12}" width="{abs(length):.0f}" height="15" fill="{colour}"/>',
            _text(_MIDDLE + max(0, length) + 6, y, f"{gain:.2f}\u00d7", "start"),
        ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}"',
            'font-family="sans-serif" font-size="13">',
            f'<rect width="{_WIDTH}" height="{height}" fill="white"/>',
            *parts,
            f'<line x1="{_MIDDLE}" x2="{_MIDDLE}" y1="4" y2="{height - 8}" stroke="black"/>',
            "</svg>\n",
        ]
    )
