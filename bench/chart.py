"""Draws docs/performance.svg from the first table of docs/performance.md."""

import re
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
SERIES = [("EdgeCommons, 10,000/s", "#9aa5b1"), ("ours, 10,000/s", "#1769aa"), ("ours, 100,000/s", "#2e9e6b")]
# Lengths in pixels.
WIDTH = 720
LEFT_MARGIN = 140
TOP_MARGIN = 62
BAR_HEIGHT = 13
GROUP_GAP = 12


def read_job_costs() -> list[tuple[str, list[float]]]:
    table = re.findall(r"(?:^\|.*\n)+", (DOCS_DIRECTORY / "performance.md").read_text(), re.MULTILINE)[0]
    rows = ([cell.strip() for cell in line.split("|")[1:]] for line in table.splitlines()[2:])
    return [(name, [float(re.findall(r"[\d.]+", cell)[0]) for cell in cells[: len(SERIES)]]) for name, *cells in rows]


def render_text(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{attributes}>{content}</text>'


def render_bar(x: float, y: float, width: float, color: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{BAR_HEIGHT - 2}" fill="{color}"/>'


def main() -> None:
    job_costs = read_job_costs()
    group_height = BAR_HEIGHT * len(SERIES) + GROUP_GAP
    scale = (WIDTH - LEFT_MARGIN - 40) / max(max(costs) for _, costs in job_costs)
    height = TOP_MARGIN + group_height * len(job_costs)
    elements = [
        render_text(
            LEFT_MARGIN, 22, "CPU time per message, normalized (lower is better)", ' font-size="14" font-weight="bold"'
        )
    ]
    for index, (label, color) in enumerate(SERIES):
        elements += [
            render_bar(LEFT_MARGIN + index * 170, 34, BAR_HEIGHT, color),
            render_text(LEFT_MARGIN + index * 170 + 18, 44, label),
        ]
    for row, (name, costs) in enumerate(job_costs):
        elements.append(
            render_text(LEFT_MARGIN - 8, TOP_MARGIN + row * group_height + BAR_HEIGHT * 1.8, name, ' text-anchor="end"')
        )
        for index, (cost, (_, color)) in enumerate(zip(costs, SERIES, strict=True)):
            y = TOP_MARGIN + row * group_height + index * BAR_HEIGHT
            elements += [
                render_bar(LEFT_MARGIN, y, cost * scale, color),
                render_text(LEFT_MARGIN + cost * scale + 5, y + BAR_HEIGHT - 3, f"{cost:g}"),
            ]
    svg_tag = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" '
    lines = [svg_tag + 'font-size="12" fill="#1f2933">', '<rect width="100%" height="100%" fill="white"/>', *elements]
    (DOCS_DIRECTORY / "performance.svg").write_text("\n".join([*lines, "</svg>", ""]))


if __name__ == "__main__":
    main()
