"""Run chains until they have converged, or plainly will not."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

import numpy as np

from ..charts.atlas import Atlas
from ..draws import Draws, Record
from .chains import Chains, jumps_suffice
from .diagnostics import LEAST_ESS, MOST_DIVERGENT, WORST_RHAT, Diagnostics, divergent_share
from .walkers import Walkers, suits_walkers

# The most work, in microseconds by count, or in evaluations of the density if those take longer.
_MOST_WORK, _MOST_EVALUATIONS = 8e7, 60_000
# Chains give up once they have had this share of it, if they would need so many times all of it.
_FAIR_TRIAL, _HOPELESS = 0.15, 2.0
# NUTS takes about this many microseconds to compile, so jumps alone may take as long.
_PATIENCE = 3e6
_MOST_RESTARTS = 2
_CROWD, _MIXING = 3, 0.75
# Long chains are thinned to at most this many draws each.
_MOST_KEPT = 2000

Check = Callable[[Draws], None]


def sample(
    atlas: Atlas,
    chains: int,
    draws: int | None,
    rng: np.random.Generator,
    report: Callable[[str, int, int], None],
    share: float = 1.0,
    check: Check | None = None,
) -> Draws:
    """Take `draws` in each chain or, if that is None, as many as a part with this `share` needs to converge.

    If the first look falls short, `check` sees its draws before more are taken, and may raise.
    """
    most_work = np.inf if draws else np.sqrt(share) * max(_MOST_WORK, _MOST_EVALUATIONS * atlas.density.cost)
    walkers = partial(Walkers, atlas, chains, draws, share, rng, report) if suits_walkers(atlas) else None
    # Long chains waste fewer evaluations on warm-up, so a costly model tries jumps alone first.
    if walkers and (atlas.density.is_cheap or not jumps_suffice(atlas)):
        return _converge(walkers(), walkers, atlas, draws, share, most_work, check)
    with closing(Chains(atlas, chains, share, rng, report)) as long_chains:
        return _converge(long_chains, walkers, atlas, draws, share, most_work, check)


def _converge(
    chains: Chains | Walkers,
    walkers: Callable[..., Walkers] | None,
    atlas: Atlas,
    draws: int | None,
    share: float,
    most_work: float,
    check: Check | None,
) -> Draws:
    """Slow chains are replaced, by `walkers` if those suit the model. Their draws count as warm-up."""
    goal = expected = min(chains.first, draws or chains.first)
    least_needed, restarts = np.inf, 0
    while True:
        record = chains.extend_to(goal, draws or expected, most_work)
        done = record["lp"].shape[1]
        divergent, kept = divergent_share(record), slice(None, None, 1 if draws else -(-done // _MOST_KEPT))
        record = {name: values[:, kept] for name, values in record.items()}
        diagnostics = _diagnose(atlas, record, divergent)
        if done == draws or (diagnostics.suffice(share) and not draws):
            break
        if check:
            check(Draws(record["theta"], record["switches"], record, {}, None))
            check = None
        expected = int(min(diagnostics.shortfall(share), 1e3) * done)
        spent_work, more_work = chains.work, (expected / done - 1) * chains.work
        # One stay at a heavy draw spoils a long chain's diagnostics for a while, so there hope rests on their best.
        least_needed = min(least_needed if isinstance(chains, Chains) else np.inf, more_work + chains.work)
        # Starting afresh costs the draws so far, and perhaps a compilation.
        afresh = chains.restart_work if isinstance(chains, Chains) and not walkers else chains.work
        slow = expected > draws if draws else more_work > afresh + _PATIENCE and chains.work > _PATIENCE
        fresh: Chains | Walkers | None = None
        if restarts < _MOST_RESTARTS and chains.work < most_work / 2:
            if isinstance(chains, Chains) and slow:
                fresh = walkers() if walkers else chains.restarted(record)
            elif isinstance(chains, Walkers) and walkers and not draws and _wants_a_crowd(chains, done, expected):
                fresh, restarts = walkers(crowd=_CROWD), _MOST_RESTARTS
        if fresh is not None:
            chains, most_work, least_needed, restarts = fresh, most_work - spent_work, np.inf, restarts + 1
            goal = expected = min(chains.first, draws or chains.first)
            continue
        spent = chains.work / most_work
        if spent >= 1 or (spent > _FAIR_TRIAL and least_needed > _HOPELESS * most_work):
            break
        goal = draws or int(np.clip((done + expected) / 2, 1.2 * done + 1, 2 * done))
        expected = draws or max(min(expected, int(done / spent)), goal)
    theta, switches = record.pop("theta"), record.pop("switches")
    failure = None if diagnostics.suffice(share) else _advice(diagnostics, done, expected, draws is None)
    return Draws(theta, switches, record, chains.evidence() | diagnostics._asdict(), failure)


def _wants_a_crowd(walkers: Walkers, done: int, expected: int) -> bool:
    """Where most walkers mix, it is the rare long stays that spoil the tails, and more walkers dilute those best."""
    near_miss = done == walkers.first and expected < 1.5 * done
    return not near_miss and walkers.work > _PATIENCE / 2 and walkers.renewed > _MIXING


def _diagnose(atlas: Atlas, record: Record, divergent: float) -> Diagnostics:
    values = atlas.density.space.unknowns.values(record["theta"], record["switches"])
    series = np.concatenate([value.reshape(*record["lp"].shape, -1) for value in values], axis=-1)
    return Diagnostics.of(series, divergent)


def _advice(diagnostics: Diagnostics, draws: int, expected: int, capped: bool) -> str:
    rhat, ess, divergent = diagnostics
    remedy = (
        f"Pass draws={int(np.clip(2 * expected, 4 * draws, 100_000))} to run longer, or narrow the problem with a "
        "smaller library, known= or more data."
        if capped
        else "Leave draws out, so that the fit runs until it converges, or raise it."
    )
    after = f" after {draws} draws each" if capped else ""
    return (
        f"The chains have not converged{after}: R-hat is {rhat:.3f} (at most {WORST_RHAT} is good), "
        f"the least effective sample size is {ess:.0f} (at least {LEAST_ESS}), and {divergent:.1%} of steps diverged "
        f"(at most {MOST_DIVERGENT:.0%}). {remedy}"
    )
