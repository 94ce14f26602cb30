"""An SVG picture of the rows that have a target.

A bar shows how many times better than the better Kafka klamm is, so a cost's ratio is turned over.
Axes are linear, start at zero, and are scaled to the targets: a bar that would go further ends in a
point. Rows that aim at many times have a panel of their own, where they do not flatten the rest.
The picture brings its own background, so it reads on any page.
"""

import math
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from benchmarks.table import Verdict, more_is_better

_WIDTH, _MARGIN, _AXIS_X, _AXIS_WIDTH, _ROW = 830, 16, 370, 330, 20
_INK, _FAINT, _RULE, _PAPER = "#1f2328", "#59636e", "#d1d9e0", "#ffffff"
_COLOURS = {"met": "#2f7ec7", "missed": "#c4500a"}
_MANY_TIMES = 4
_TITLE = "How many times better klamm is than the better of Kafka 3.9 and 4.4"
_KEY = "Longer is better. The dark line is Kafka, and a diamond is the target."


def times_better(row: str, ratio: float) -> float:
    return ratio if more_is_better(row) else 1 / ratio


def draw(benchmarks: Mapping[str, Sequence[Verdict]]) -> str:
    svg = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "role": "img"})
    svg.attrib |= {"font-family": "Helvetica, Arial, sans-serif", "font-size": "12", "fill": _INK}
    SubElement(svg, "title").text = _TITLE
    _add(svg, "rect", width="100%", height="100%", rx=6, fill=_PAPER, stroke=_RULE)
    _add(svg, "text", _TITLE, x=_MARGIN, y=28, font_size=15, font_weight="bold")
    _add(svg, "text", _KEY, x=_MARGIN, y=47, fill=_FAINT)
    y = 60
    for name, verdicts in benchmarks.items():
        far = [v for v in verdicts if times_better(v.row, v.target) > _MANY_TIMES]
        near = [v for v in verdicts if v not in far]
        for heading, rows in ((name, near), (f"{name}, on a longer axis", far)):
            if rows:
                y = _panel(svg, heading, rows, y)
    svg.attrib |= {"viewBox": f"0 0 {_WIDTH} {y}", "width": str(_WIDTH), "height": str(y)}
    indent(svg)
    return tostring(svg, "unicode") + "\n"


def _panel(svg: Element, heading: str, verdicts: Sequence[Verdict], top: int) -> int:
    """Draws below `top`, and returns where it ended."""
    longest = 1.5 * max(times_better(v.row, v.target) for v in verdicts)
    step = 1 if longest <= 8 else 5 * math.ceil(longest / 40)
    end = max(3, step * math.ceil(longest / step))
    unit = _AXIS_WIDTH / end
    first, last = top + _ROW + 6, top + _ROW * (len(verdicts) + 1) + 6
    _add(svg, "text", heading, x=_MARGIN, y=top + _ROW, font_size=13, font_weight="bold")
    for tick in sorted({1, *range(step, end + 1, step)}):
        x = _AXIS_X + tick * unit
        _add(svg, "line", x1=x, x2=x, y1=first, y2=last, stroke=_RULE)
        _add(svg, "text", _times(tick), x=x, y=top + _ROW, text_anchor="middle", fill=_FAINT)
    for number, verdict in enumerate(verdicts):
        _row(svg, verdict, first + _ROW * number + _ROW // 2, unit)
    _add(svg, "line", x1=_AXIS_X + unit, x2=_AXIS_X + unit, y1=first, y2=last, stroke=_INK)
    return last + _MARGIN


def _row(svg: Element, verdict: Verdict, y: int, unit: float) -> None:
    times, colour = times_better(verdict.row, verdict.ratio), _COLOURS[verdict.word]
    length = min(times * unit, _AXIS_WIDTH)
    what = verdict.row.rpartition(", ")[0] or verdict.row  # a ratio has no unit
    _add(svg, "text", what, x=_AXIS_X - 8, y=y + 4, text_anchor="end")
    _add(svg, "rect", x=_AXIS_X, y=y - 6, width=length, height=12, fill=colour)
    if times * unit > length:
        _add(svg, "path", d=f"M{_AXIS_X + length} {y - 6}l9 6-9 6z", fill=colour)
    target_x = _AXIS_X + times_better(verdict.row, verdict.target) * unit
    _add(svg, "path", d=f"M{target_x:.1f} {y - 6}l6 6-6 6-6-6z", stroke=_PAPER)
    style = {} if verdict.met else {"fill": colour, "font_weight": "bold"}
    outcome = f"{_times(times)} {verdict.word}"
    _add(svg, "text", outcome, x=_AXIS_X + _AXIS_WIDTH + 16, y=y + 4, **style)


def _times(number: float) -> str:
    return f"{number:.3g}\N{MULTIPLICATION SIGN}"


def _add(parent: Element, tag: str, text: str | None = None, /, **attributes: object) -> None:
    element = SubElement(parent, tag)
    element.text = text
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), f"{value:.1f}" if type(value) is float else str(value))
