"""Sections of text and tables, laid out for a terminal or as HTML."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from ...dynamics.notation import number

WIDTH = 100

# Colours are inherited or translucent, so that the view suits light and dark notebooks alike.
STYLE = """
.uqsindy {max-width: 58em; line-height: 1.45}
.uqsindy h3 {margin: 1.3em 0 .35em; font-size: 1.08em}
.uqsindy p, .uqsindy ul {margin: .3em 0}
.uqsindy pre {margin: .4em 0; padding: .7em 1em; white-space: pre-wrap; border-radius: 6px;
  background: rgba(0,114,178,.08); font-size: 1.05em}
.uqsindy .scroll {overflow-x: auto}
.uqsindy table {border-collapse: collapse; margin: .4em 0; font-variant-numeric: tabular-nums}
.uqsindy th, .uqsindy td {padding: .2em .8em; text-align: left; border-bottom: 1px solid rgba(128,128,128,.2)}
.uqsindy .caption {opacity: .72; font-size: .9em}
.uqsindy .warning {border-left: 4px solid #D55E00; padding-left: .8em}
"""


@dataclass(frozen=True)
class Probability:
    """A table cell that HTML draws as a bar."""

    value: float

    def __str__(self) -> str:
        if 0 < self.value < 0.005:
            return "<0.01"
        return ">0.99" if 0.995 <= self.value < 1 else f"{self.value:.2f}"


Row = Sequence[str | Probability]


@dataclass(frozen=True)
class Section:
    """A title, then any of: preformatted text, paragraphs, bullets, a table led by its header, a caption."""

    title: str
    verbatim: str = ""
    paragraphs: Sequence[str] = ()
    bullets: Sequence[str] = ()
    table: Sequence[Row] = ()
    caption: str = ""
    warning: bool = False


def estimate(mean: float, lower: float, upper: float) -> tuple[str, str]:
    """A mean and its interval in significant figures, with enough of them to tell the ends apart."""
    digits = 3
    if upper > lower and mean:
        digits = min(max(digits, 2 + math.floor(math.log10(abs(mean) / (upper - lower)) + 0.5)), 9)
    return number(mean, digits), f"[{number(lower, digits)}, {number(upper, digits)}]"


def as_text(sections: Sequence[Section]) -> str:
    """The sections for a terminal."""
    return "\n\n".join(map(_section_text, sections))


def _section_text(section: Section) -> str:
    lines = section.verbatim.splitlines()
    for paragraph in section.paragraphs:
        lines += _wrap(paragraph)
    for bullet in section.bullets:
        lines += _wrap(f"- {bullet}", "  ")
    cells = [[str(cell) for cell in row] for row in section.table]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    lines += _wrap(section.caption)
    return "\n".join([section.title, *(f"  {line}" for line in lines)])


def _wrap(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(text, WIDTH, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False)


def as_html(sections: Sequence[Section]) -> str:
    """The sections as an HTML fragment. Its classes keep Jupyter from reading `$` as mathematics."""
    body = "\n".join(map(_section_html, sections))
    return f'<div class="uqsindy tex2jax_ignore mathjax_ignore"><style>{STYLE}</style>\n{body}\n</div>'


def _section_html(section: Section) -> str:
    parts = [f"<h3>{escape(section.title)}</h3>"]
    if section.verbatim:
        parts.append(f"<pre>{escape(section.verbatim)}</pre>")
    parts += [f"<p>{escape(paragraph)}</p>" for paragraph in section.paragraphs]
    if section.bullets:
        parts.append(f"<ul>{''.join(f'<li>{escape(bullet)}</li>' for bullet in section.bullets)}</ul>")
    if section.table:
        header, *rows = section.table
        head = "".join(f"<th>{escape(str(cell))}</th>" for cell in header)
        body = "".join(f"<tr>{''.join(map(_cell_html, row))}</tr>" for row in rows)
        parts.append(f'<div class="scroll"><table><thead><tr>{head}</tr></thead>{body}</table></div>')
    if section.caption:
        parts.append(f'<p class="caption">{escape(section.caption)}</p>')
    opening = '<section class="warning">' if section.warning else "<section>"
    return f"{opening}{''.join(parts)}</section>"


def _cell_html(cell: str | Probability) -> str:
    if isinstance(cell, Probability):
        bar = f"linear-gradient(90deg, rgba(0,114,178,.3) {cell.value:.0%}, transparent 0)"
        return f'<td style="background: {bar}">{escape(str(cell))}</td>'
    return f"<td>{escape(cell)}</td>"
