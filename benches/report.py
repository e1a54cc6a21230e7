"""How results are printed and saved."""

import json
from collections.abc import Sequence
from pathlib import Path

Cell = str | float | None


def figure(number: float) -> str:
    """Three significant digits, and no exponent."""
    rounded = float(f"{number:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"


def print_table(headings: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
    lines = [[cell if isinstance(cell, str) else "" if cell is None else figure(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(headings, *lines, strict=True)]
    are_text = [all(isinstance(cell, str) for cell in column) for column in zip(headings, *rows, strict=True)]
    for line in [headings, *lines]:
        cells = zip(line, widths, are_text, strict=True)
        print("  ".join(text.ljust(width) if is_text else text.rjust(width) for text, width, is_text in cells).rstrip())
    print(flush=True)


def save(path: Path | None, rows: Sequence[dict[str, Cell]]) -> None:
    if path:
        path.write_text(json.dumps(rows, indent=2) + "\n")
