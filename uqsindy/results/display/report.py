"""One HTML file with a fit's equations, probabilities, bands and verdict, which needs nothing else."""

from __future__ import annotations

import base64
import io
from html import escape

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from ... import __version__
from ..answer import Answer
from . import figures, laws
from .printout import sections
from .sections import Section, as_html

PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
body {{font-family: system-ui, sans-serif; color: #222; background: white; max-width: 58em;
  margin: 2em auto; padding: 0 1em}}
h1 {{font-size: 1.6em; overflow-wrap: anywhere}}
img {{max-width: 100%}}
footer {{margin-top: 3em; color: #666; font-size: .85em}}
</style>
</head>
<body>
<h1>{title}</h1>
{body}
<footer>Made by uqsindy {version}.</footer>
</body>
</html>
"""
DPI = 150


def html_report(posterior: Answer, title: str) -> str:
    """The whole page, with its figures embedded."""
    best, *details, verdict = sections(posterior)
    parts = [
        as_html([best, verdict]),
        _figure("The fit and the data", figures.plot_fit(posterior)),
        as_html(details),
        *([_figure("Drift and diffusion", laws.plot_diffusion(posterior))] if posterior.diffusion else []),
        _figure("Probability of each term", figures.plot_inclusion(posterior)),
        _figure("Coefficients", figures.plot_coefficients(posterior)),
        _figure("Residuals", figures.plot_residuals(posterior)),
        as_html([Section("The model that was fitted", str(posterior.model))]),
    ]
    return PAGE.format(title=escape(title), body="\n".join(parts), version=__version__)


def _figure(title: str, figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DPI)
    plt.close(figure)
    source = "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
    width = round(100 * figure.get_figwidth())
    return f'<div class="uqsindy"><h3>{title}</h3><img alt="{title}" width="{width}" src="{source}"></div>'
