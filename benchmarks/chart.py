"""The chart for the docs: a bar to each median, and a line from p25 to p75."""

from collections.abc import Iterable, Iterator
from html import escape

from benchmarks.findings import Section, Spread
from benchmarks.page import number

_WIDTH, _LABELS, _BARS, _ROW = 820, 300, 390, 24
_OURS = ("protected", "added", "through")


def svg(sections: Iterable[Section]) -> str:
    shapes, y = [], 0
    for section in sections:
        spreads = section.findings.spreads
        if not spreads:
            continue
        y += _ROW + 10
        shapes.append(f'<text x="16" y="{y}" font-weight="bold">{escape(section.title)}</text>')
        for spread in spreads:
            y += _ROW
            longest = max(other.p75 for other in spreads if other.unit == spread.unit)
            shapes += _bar(spread, y, _BARS / (longest or 1))
    size = f'width="{_WIDTH}" height="{y + _ROW}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {_WIDTH} {y + _ROW}"'
            ' font-family="sans-serif" font-size="13" fill="#1f2328">',
            f'<rect {size} rx="6" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _bar(spread: Spread, y: int, scale: float) -> Iterator[str]:
    low, high = _LABELS + scale * spread.p25, _LABELS + scale * spread.p75
    colour = "#3b82d6" if spread.label.startswith(_OURS) else "#afb8c1"
    yield f'<text x="{_LABELS - 8}" y="{y}" text-anchor="end">{escape(spread.label)}</text>'
    width = scale * spread.median
    yield f'<rect x="{_LABELS}" y="{y - 13}" width="{width:.1f}" height="17" fill="{colour}"/>'
    yield f'<path d="M{low:.1f} {y - 4.5}H{high:.1f}" stroke="#1f2328"/>'
    yield f'<text x="{high + 6:.1f}" y="{y}">{number(spread.median)} {escape(spread.unit)}</text>'
