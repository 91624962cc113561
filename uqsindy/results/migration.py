"""Bring the record of an older saved fit to today's format.

Format 1 did not store its priors, but the choices from which it rebuilt them. The rules by which it did so are
kept here as they were. They must never follow a change to today's defaults.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import expit

from ..model.priors.coefficients import CoefficientPrior, by_term
from ..model.priors.defaults import Priors
from ..model.priors.sites import Block, Site, stated_sites
from ..model.scales import rms
from ..model.statement import Statement

_STATED = ("data", "basis", "structure", "prior", "form", "x0_prior", "sigma_prior", "is_field")
_CHOICES = ("noise", "background", "steps", "stiff", "widening", "featureless")
_DEFAULT_SCALE = {"normal": 2.0, "laplace": 0.3, "horseshoe": 1.5}


def from_format_1(record: Mapping[str, Any]) -> dict[str, Any]:
    """The same fit as format 2 would have stored it."""
    old = record["model"]
    choices = dict(old["choices"])
    stated = {name: old[name] for name in _STATED} | {
        "noise": choices["noise"],
        "process_noise": old["process_setting"],
        "noise_correlation": "off",
        "library_given": True,
    }
    statement = Statement.from_dict(stated)
    if old["system"] is None:
        blocks = _record_blocks(statement, old["scales"], choices)
        choices["steps"] = _steps_by_node(statement, choices["steps"])
    else:
        blocks = {"sigma": _regression_sigma(statement, old["system"])}
    priors = Priors(_coefficients(statement, old["scales"], choices), blocks)
    kept = {name: choices[name] for name in _CHOICES} | {"disturbed": choices["process_floor"] is not None}
    model = {"statement": stated, "choices": kept, "priors": priors.to_dict()}
    return dict(record) | {"model": model | {name: old[name] for name in ("scales", "system")}}


def _steps_by_node(statement: Statement, by_row: np.ndarray) -> np.ndarray:
    """Format 1 had a node for each row. Today's grid may leave blank rows out."""
    grid, runs = statement.grid, statement.data.runs
    if len(by_row) == len(grid.t):
        return by_row
    rows = np.split(by_row, np.cumsum([len(run.t) for run in runs])[:-1])
    totals = [np.interp(grid.t[at], run.t, np.cumsum(own)) for at, run, own in zip(grid.runs, runs, rows, strict=True)]
    return np.concatenate([np.maximum(np.diff(total, prepend=total[0]), 1) for total in totals]).astype(int)


def _coefficients(statement: Statement, scales: Mapping[str, Any], choices: Mapping[str, Any]) -> CoefficientPrior:
    prior, basis = statement.prior, statement.basis
    scale = _DEFAULT_SCALE[prior.slab] * scales["rate"] / scales["size"][:, None] * choices["widening"]
    own_term = np.array(basis.names)[:, None] == np.array(basis.states)
    log_odds = -2.0 * np.sqrt(np.maximum(basis.degrees - 1, 0))[:, None] + 1.2 * own_term - 7.0 * choices["featureless"]
    stated = ~np.isnan(by_term(getattr(prior, "inclusion", None), np.nan * log_odds, basis))
    pools = np.where(stated | choices["featureless"], -1, basis.degrees[:, None])
    return CoefficientPrior.of_cells(prior, basis, statement.structure, scale, expit(log_odds), pools, pool_weight=4.0)


def _regression_sigma(statement: Statement, system: Mapping[str, Any]) -> Block:
    left = rms(system["target"] - np.einsum("erk,ke->er", system["design"], system["guess"]), 1)
    unit = 10 * np.maximum(left, 1e-9 * rms(system["target"], 1))
    return _sigma(statement, np.zeros(len(left)), unit, 1e-5 * unit, np.ones(len(left), bool), None)


def _record_blocks(statement: Statement, scales: Mapping[str, Any], choices: Mapping[str, Any]) -> dict[str, Block]:
    noise, runs = choices["noise"], statement.data.runs
    y = np.concatenate([run.x for run in runs])
    bars = np.concatenate([run.x * np.nan if run.errors is None else run.errors for run in runs])
    bars = np.nan_to_num(bars / (y if noise == "lognormal" else 1)) + 0 * y
    unit = np.nanstd(np.log(y) if noise == "lognormal" else y, axis=0)
    unit = {"proportional": unit / rms(y, 0), "counts": np.ones_like(unit)}.get(noise, unit)
    free, floor = (bars == 0).any(axis=0), (1e-3 if noise == "counts" else 1e-5) * unit
    laws = statement.basis.encoded_priors.values()
    inner = [(Site.with_law(f"parameter_{i}", law), [i]) for i, law in enumerate(laws)]
    blocks = {
        "parameters": Block.of(np.zeros(len(inner)), inner),
        "x0": _starts(statement, y, scales, noise),
        "sigma": _sigma(statement, np.where(free, 0, rms(bars, 0)), unit, floor, free, choices["sigma_centre"]),
    }
    if choices["process_floor"] is not None:
        blocks["process_noise"] = _process_noise(statement, choices["process_floor"], choices["process_centre"])
    return blocks


def _starts(statement: Statement, y: np.ndarray, scales: Mapping[str, Any], noise: str) -> Block:
    states, (_, width), runs = statement.basis.states, y.shape, len(statement.data.runs)
    known = np.transpose([np.broadcast_to(statement.structure.x0.get(name, np.nan), runs) for name in states])
    positive = (np.arange(len(states)) < width) & (noise in ("lognormal", "counts"))
    y = np.log(y + (noise == "counts") / 2) if positive.any() else y
    centre, spread = scales["mean"].copy(), 3 * scales["spread"]
    centre[:width] = np.nanmean(y, axis=0)
    spread[:width] = np.maximum(3 * np.nanstd(y, axis=0), np.nanmax(np.abs(y - centre[:width]), axis=0))
    free = np.isnan(known[0])
    default = free & np.array([name not in statement.x0_prior for name in states])
    parts = [
        (
            Site(name, np.tile(centre[chosen], (runs, 1)), np.tile(spread[chosen], (runs, 1)), lower),
            np.flatnonzero(chosen),
        )
        for name, chosen, lower in (
            ("start", default & ~positive, None),
            ("positive_start", default & positive, np.zeros(1)),
        )
    ]
    return Block.of(known, [*parts, *stated_sites("start", states, statement.x0_prior, free, (runs, 1))])


def _sigma(
    statement: Statement, known: np.ndarray, unit: np.ndarray, floor: np.ndarray, free: np.ndarray, fitted: Any
) -> Block:
    names = statement.data.names
    default = np.flatnonzero(free & np.array([name not in statement.sigma_prior for name in names]))
    centre, spread = (0.1 * unit, 2.0) if fitted is None else (np.maximum(fitted[: len(unit)] - floor, floor / 10), 0.5)
    site = Site("noise", np.log(centre[default]), np.full(len(default), spread), floor[default])
    return Block.of(known, [(site, default), *stated_sites("noise", names, statement.sigma_prior, free, (1,))])


def _process_noise(statement: Statement, floor: np.ndarray, centre: np.ndarray | None) -> Block:
    if isinstance(statement.process_noise, np.ndarray):
        return Block.of(statement.process_noise, [])
    free = np.flatnonzero(statement.open_equations)
    if centre is None:
        site = Site("process", np.log(3 * floor[free]), np.full(len(free), 2.5), floor[free])
    else:
        site = Site("process", np.log(centre[free]), np.where(centre < 3 * floor, 0.15, 0.5)[free], np.zeros(len(free)))
    return Block.of(np.zeros(len(floor)), [(site, free)])
