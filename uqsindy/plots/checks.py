"""Checks on a fit: the chains, the residuals, replicated data and the variational bound."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from .style import COLOURS, GREY, INK, Sheet, Where, colour, dot_size, mark_dates, padded_range, plain

REPLICATES_DRAWN = 40


def plot_traces(traces: Mapping[str, np.ndarray], diverging: np.ndarray | None, axes: Where = None) -> Figure:
    """Draw each quantity's (chain, draw) values in order, and mark the divergent draws."""
    sheet = Sheet(axes, len(traces), columns=2 if len(traces) <= 8 else 3, size=(3.7, 1.4))
    divergent = np.empty(0) if diverging is None else np.nonzero(diverging)[1]
    for ax, (label, chains) in zip(sheet.axes, traces.items(), strict=True):
        for index, chain in enumerate(chains):
            ax.plot(chain, color=colour(index), lw=0.5, alpha=0.6, rasterized=True)
        if divergent.size:
            ax.plot(divergent, 0 * divergent, "|", color=INK, transform=ax.get_xaxis_transform(), label="divergence")
        ax.set_title(plain(label), fontsize=9, loc="left")
        ax.margins(x=0)
    sheet.caption("Draw; one colour for each chain" + "; black ticks are divergences" * bool(divergent.size))
    return sheet.figure


def plot_residuals(states: Mapping[str, Sequence[np.ndarray]], position_name: str, axes: Where = None) -> Figure:
    """Draw each state's residuals, given as three rows: position, fitted value, standardised residual."""
    sheet = Sheet(axes, 2 * len(states), columns=2, size=(4.2, 2.0), sharey="row")
    for index, (name, (position, fitted, residual)) in enumerate(states.items()):
        left, right = sheet.axes[2 * index : 2 * index + 2]
        for ax, across in ((left, position), (right, fitted)):
            ax.axhspan(-2, 2, color=GREY, alpha=0.12, lw=0)
            ax.axhline(0, color=GREY, lw=0.8)
            ax.scatter(across, residual, dot_size(len(residual)), colour(index), lw=0, rasterized=True)
        left.set_ylabel(plain(name))
        mark_dates(left, position)
    sheet.axes[-2].set_xlabel(plain(position_name))
    sheet.axes[-1].set_xlabel("fitted value")
    sheet.title("Residuals in noise sds: expect no pattern, and about 95% in the grey band")
    return sheet.figure


def plot_predictive_check(states: Mapping[str, tuple[np.ndarray, np.ndarray]], axes: Where = None) -> Figure:
    """Compare each state's measurements (observation,) with their replicates (draw, observation)."""
    sheet = Sheet(axes, 2 * len(states), columns=2, size=(4.2, 2.3))
    levels = np.linspace(0, 1, 101)
    for index, (name, (observed, replicates)) in enumerate(states.items()):
        left, right = sheet.axes[2 * index : 2 * index + 2]
        shown = replicates[:: max(len(replicates) // REPLICATES_DRAWN, 1)]
        left.plot(np.quantile(shown, levels, axis=1), levels, color=colour(index), lw=0.7, alpha=0.25)
        left.plot([], [], color=colour(index), lw=1, label="simulated from the fit")
        left.plot(np.quantile(observed, levels), levels, color=INK, lw=1.6, label="data")
        left.set(xlabel=plain(name), ylabel="share below")

        # Ties count half, so that counts are judged fairly.
        rank = ((replicates < observed).mean(axis=0) + (replicates <= observed).mean(axis=0)) / 2
        covered = np.searchsorted(np.sort(np.abs(2 * rank - 1)), levels, side="right") / len(rank)
        spread = 2 * np.sqrt(levels * (1 - levels) / len(rank))
        right.fill_between(
            levels, levels - spread, levels + spread, color=GREY, alpha=0.2, lw=0, label="expected by chance"
        )
        right.plot(levels, covered, color=INK, lw=1.6)
        right.set(xlabel="probability of the band", ylabel="share of data inside", xlim=(0, 1), ylim=(0, 1.02))
    sheet.legend()
    return sheet.figure


def plot_elbo(elbo: np.ndarray, axes: Where = None) -> Figure:
    """Draw the evidence lower bound at each step, with its running mean."""
    sheet = Sheet(axes, size=(6.5, 3.0))
    (ax,) = sheet.axes
    ax.plot(elbo, color=COLOURS[0], lw=0.6, alpha=0.4, label="each step")
    window = max(len(elbo) // 20, 1)
    smooth = np.convolve(elbo, np.full(window, 1 / window), mode="valid")
    ax.plot(np.arange(len(smooth)) + (window - 1) / 2, smooth, color=COLOURS[0], lw=1.8, label="running mean")
    ax.set(xlabel="step", ylabel="ELBO (nats)", ylim=padded_range(np.nanquantile(elbo, [0.02, 1]), margin=0.1))
    ax.margins(x=0)
    sheet.legend()
    return sheet.figure
