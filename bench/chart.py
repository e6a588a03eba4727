"""Draws the ratios as bars on a logarithmic axis, in SVG."""

import html
import math
from collections.abc import Sequence

LABEL_WIDTH, DECADE_WIDTH, ROW_HEIGHT, TOP = 270, 230, 20, 34
TICKS = [1, 2, 3, 5, 10, 20, 50, 100]

# A title, flowd's ratio to stock, and the limit's if there is one.
Bar = tuple[str, float, float | None]


def position(ratio: float) -> int:
    return round(LABEL_WIDTH + DECADE_WIDTH * math.log10(min(max(ratio, 0.9), TICKS[-1])))


def draw(bars: Sequence[Bar]) -> str:
    width, bottom = position(TICKS[-1]) + 50, TOP + ROW_HEIGHT * len(bars)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 24}" width="{width}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LABEL_WIDTH}" y="18">Times as fast as the stock server. A red mark is the limit.</text>',
    ]
    for tick in TICKS:
        lines.append(f'<path d="M{position(tick)} {TOP}V{bottom}" stroke="#ddd"/>')
        lines.append(f'<text x="{position(tick)}" y="{bottom + 16}" text-anchor="middle">{tick}×</text>')
    for row, (title, ratio, limit) in enumerate(bars):
        y, end = TOP + ROW_HEIGHT * row, position(ratio)
        lines.append(f'<text x="{LABEL_WIDTH - 14}" y="{y + 14}" text-anchor="end">{html.escape(title)}</text>')
        lines.append(f'<path d="M{LABEL_WIDTH} {y + 10}H{end}" stroke="#3b6fb6" stroke-width="14"/>')
        lines.append(f'<text x="{max(end, position(limit or 1)) + 6}" y="{y + 14}">{ratio:.1f}×</text>')
        if limit:
            lines.append(f'<path d="M{position(limit)} {y + 1}v18" stroke="#c33" stroke-width="2"/>')
    return "\n".join([*lines, "</svg>\n"])
