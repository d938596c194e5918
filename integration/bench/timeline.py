"""Draws one boot of the product beside one of the script."""

from html import escape

from .results import Span, duration

WIDTH, LEFT, RIGHT, ROW = 900, 240, 80, 22
HELPER, KUBERNETES, INK, GRID = "#c2571a", "#3b6ea8", "#222", "#ddd"
# The kubelet's and the API server's, which come last in every boot.
SPANS_OF_KUBERNETES = 2


def typical(boots: list[list[Span]]) -> list[Span]:
    """The boot with the median length."""
    return sorted(boots, key=lambda spans: spans[-1].end)[len(boots) // 2]


def draw(boots: dict[str, list[Span]]) -> str:
    seconds = int(max(spans[-1].end for spans in boots.values())) + 1
    scale = (WIDTH - LEFT - RIGHT) / seconds
    height = ROW * (3 + sum(len(spans) + 2 for spans in boots.values()))
    shapes = [f'<rect width="{WIDTH}" height="{height}" fill="white"/>']

    def text(x: float, y: float, words: str, style: str = "") -> None:
        shapes.append(f'<text x="{x:.1f}" y="{y:.1f}" fill="{INK}" {style}>{escape(words, quote=False)}</text>')

    def bar(x: float, y: float, width: float, thickness: float, colour: str) -> None:
        shapes.append(f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{thickness}" fill="{colour}"/>')

    text(10, ROW, "First boot of a master, with the release preloaded", 'font-size="15" font-weight="bold"')
    for second in range(0, seconds + 1, seconds // 15 + 1):
        bar(LEFT + second * scale, 2 * ROW, 1, height - 3 * ROW - 4, GRID)
        text(LEFT + second * scale, height - 10, f"{second} s", 'text-anchor="middle"')
    y = 2 * ROW
    for who, spans in boots.items():
        kubelet = spans[-SPANS_OF_KUBERNETES].start
        y += ROW
        heading = f"{who}: kubelet at {duration(kubelet)}, /readyz at {duration(spans[-1].end)}"
        text(10, y, heading, 'font-weight="bold"')
        for span in spans:
            y += ROW
            x, width = LEFT + span.start * scale, max((span.end - span.start) * scale, 1.5)
            text(LEFT - 10, y, span.name, 'text-anchor="end"')
            bar(x, y - 12, width, 15, KUBERNETES if span.start >= kubelet else HELPER)
            text(x + width + 6, y, duration(span.end - span.start))
        y += ROW
    font = 'font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" {font}>'
    return "\n".join([head, *shapes, "</svg>\n"])
