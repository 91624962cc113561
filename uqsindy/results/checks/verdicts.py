"""What a fit can and cannot say. Each finding names a next step."""

from collections.abc import Iterator
from itertools import combinations_with_replacement, islice
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import chdtrc

from ...inference.accuracy import TOLERANCE
from ...inference.density import Density
from ...inference.draws import Draws
from ...inference.settle import Settled
from ...model.choices import link_spread
from ...model.scales import autocorrelation_test, rms
from ...search.flow import eigenvalues
from ..draws import pooled, rank_models
from .dependence import dependent_sets

_SIGNIFICANCE = 1e-4
# Model error that moves a state by this share of its spread, while it crosses that spread, is a misfit.
_LARGE_ERROR = 0.05
_DOMINANT_ERROR = 0.25


class Finding(NamedTuple):
    text: str
    disqualifies: bool = False


def verdicts(
    density: Density, draws: Draws, idata: xr.DataTree, settled: Settled, solver_error: float
) -> list[Finding]:
    """The findings, with those that make the fit unreliable first."""
    fit = _Fit(density, draws, idata)
    findings = [Finding(draws.failure, True)] if draws.failure else []
    findings += [*fit.no_dynamics(), *fit.dependences(), *fit.prior_decides()]
    if density.model.system is None:
        findings += [
            *fit.random_walk(),
            *fit.misfit(settled),
            *fit.likelihood(settled, solver_error),
            *fit.sparse(),
            *fit.hidden(),
        ]
    return sorted(findings, key=lambda finding: not finding.disqualifies)


def _listed(names: list[str]) -> str:
    names = names if len(names) <= 8 else [*names[:7], f"{len(names) - 7} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _signed(weight: float, name: str) -> str:
    return f"{'+' if weight > 0 else '-'} {'' if abs(abs(weight) - 1) < 0.05 else f'{abs(weight):.2g}*'}{name}"


class _Fit:
    """The draws, and the best draw of the most probable model with its states and residuals."""

    def __init__(self, density: Density, draws: Draws, idata: xr.DataTree) -> None:
        self.model, self.positions, self.data = density.model, density.positions, density.data
        count, unknowns = draws.stats["lp"].size, density.space.unknowns
        self.theta, self.switches = (part.reshape(count, -1) for part in (draws.theta, draws.switches))
        included = pooled(idata["posterior"].to_dataset()["included"])
        self.inclusion, ranking = included.mean(axis=0), rank_models(included)
        self.empty = not ranking.supports[0][:, self.model.open_equations].any()
        best = np.where(ranking.rank_of_draw == 0, draws.stats["lp"].ravel(), -np.inf).argmax()
        self.values = unknowns.values(self.theta, self.switches)
        self.xi, self.inner = self.values.xi[best], self.values.parameters[best]
        names = ["loc", "sd", *["states"] * (self.model.system is None)]
        loc, self.sd, *states = (each[0] for each in density.outputs(self.theta[[best]], self.switches[best], *names))
        self.residuals = np.where(self.data.measured, (density.linked - loc) / self.sd, np.nan)
        if states:
            self.states, self.spread = states[0], link_spread(self.model.grid, self.model.scales, self.data.noise)

    def no_dynamics(self) -> Iterator[Finding]:
        if self.empty:
            rest = "a random walk and measurement noise" if self.model.process_noise else "constants and noise"
            yield Finding(
                f"There are no dynamics here: the most probable model has no terms, and explains the data as {rest}. "
                "To find dynamics, measure more often or more precisely, or disturb the system."
            )

    def _process_error(self) -> np.ndarray:
        """How far process noise moves each state while it crosses its spread, as a share of that spread."""
        scales = self.model.scales
        return np.median(self.values.process_noise, axis=0) * np.sqrt(scales.spread / scales.rate) / self.spread

    def random_walk(self) -> Iterator[Finding]:
        """A random walk always seems to be drawn back towards its mean, by up to several standard errors."""
        if not self.model.process_noise or self.empty or self._process_error().max() < _DOMINANT_ERROR:
            return
        free = self.model.structure.matrix.any(axis=1)
        draws = np.ma.masked_equal(self.values.xi.reshape(len(self.theta), -1)[:, free], 0)
        likely = self.inclusion.ravel()[free] > 0.5
        if not (likely & (abs(draws.mean(axis=0)) > 5 * draws.std(axis=0)).filled(False)).any():
            yield Finding(
                "These data cannot be told from a random walk: process noise does most of the moving, and no term "
                "stands five standard errors from zero. Record for longer, or start further from equilibrium.",
                True,
            )

    def misfit(self, settled: Settled) -> Iterator[Finding]:
        width = self.residuals.shape[1]
        patterned = np.array([self._patterned(column) for column in self.residuals.T])
        if self.model.process_noise:
            error = self._process_error()
            error = np.maximum(error[:width], error[width:].max(initial=0))
        else:
            error = np.median(self.sd, axis=0) / self.spread[:width] * 10
            patterned |= (settled.process_gain > 30) & (error == error.max())
        names = np.array(self.model.basis.states[:width])
        if (large := patterned & (error > _LARGE_ERROR)).any():
            yield Finding(
                f"The library does not fit: what it leaves unexplained in {_listed(list(names[large]))} is large and "
                "has a pattern, so do not trust these terms. Look at plot_residuals(), then try a higher degree, "
                "other functions, inputs or hidden states. If the noise itself is correlated, thin the rows.",
                True,
            )
        elif patterned.any():
            yield Finding(
                f"The residuals of {_listed(list(names[patterned]))} are small but have a pattern, so intervals may be "
                "somewhat too narrow. Look at plot_residuals() for a missing term or for correlated noise."
            )

    def _patterned(self, residuals: np.ndarray) -> bool:
        """Whether one state's residuals follow each other or, under process noise, depend on the states."""
        grid, seen = self.model.grid, np.isfinite(residuals)
        if rms(residuals) < 0.5:  # They are below the least noise that the model allows.
            return False
        residuals = np.clip(residuals, -4, 4)
        p_value, correlation = autocorrelation_test([residuals[run][seen[run]] for run in grid.runs])
        if p_value < _SIGNIFICANCE and correlation > 0.1:
            return True
        if not self.model.process_noise:
            return False
        before = self.states[grid.previous][seen]
        before = (before - before.mean(axis=0)) / (before.std(axis=0) + 1e-300)
        factors = (each for degree in range(6) for each in combinations_with_replacement(before.T, degree))
        columns = [np.prod([np.ones(len(before)), *each], axis=0) for each in islice(factors, min(seen.sum() // 5, 35))]
        frame = np.linalg.qr(np.transpose(columns))[0]
        return bool(chdtrc(len(columns), ((residuals[seen] @ frame) ** 2).sum() / rms(residuals) ** 2) < _SIGNIFICANCE)

    def likelihood(self, settled: Settled, solver_error: float) -> Iterator[Finding]:
        causes = {
            "chaos": "one solve from the start cannot follow the record, as happens under chaos",
            "model error": f"the evidence prefers it to the exact ODE, by about {settled.process_gain:.0f} nats",
        }
        if settled.reason:
            yield Finding(
                f"The model has process noise, because {causes[settled.reason]}. Intervals and forecasts carry it. "
                "Pass process_noise=0 to insist on the exact ODE."
            )
        elif settled.process_gain > 10 and not self.model.process_noise:
            yield Finding(
                f"The exact ODE was fitted, but process noise would raise the log evidence by about "
                f'{settled.process_gain:.0f}. Fit again with process_noise="infer" to see which terms survive it.'
            )
        if self.model.choices.stiff:
            yield Finding("The equations are stiff, so an implicit solver integrated them. Use one to simulate them.")
        if solver_error > TOLERANCE:
            text = "The solver's error is too large even at its limit of steps. Fit a shorter or denser record."
            yield Finding(text, True)

    def sparse(self) -> Iterator[Finding]:
        grid = self.model.grid
        rates = eigenvalues(self.model.basis, grid, self.states, self.xi, self.inner)[grid.spans.length > 0]
        turn, decay = np.quantile([np.abs(rates.imag).max(axis=1), np.abs(rates).min(axis=1)], 0.25, axis=1)
        if max(turn, decay) > np.pi / 2:
            pace = f"a cycle spans only {2 * np.pi / turn:.1f} rows" if turn > decay / 2 else "they settle between rows"
            yield Finding(
                f"The sampling is too sparse for these equations: {pace}, so quicker dynamics could fit as well. "
                "Measure more often, or at uneven times.",
                max(turn, decay) > 0.8 * np.pi,
            )

    def hidden(self) -> Iterator[Finding]:
        for name in self.model.basis.hidden:
            i = self.model.basis.states.index(name)
            starts = self.values.x0[..., i]
            vague = np.median(starts.std(axis=0)) > 0.2 * self.model.scales.spread[i]
            anchored = name in self.model.x0_prior or np.any(self.model.structure.x0.get(name, 0))
            if not anchored and (vague or self._can_rescale(i)):
                yield Finding(
                    f"The hidden state {name} cannot be identified: the data do not fix its scale or its start, so the "
                    "terms that involve it rest on the prior. Give its start or one of its coefficients with "
                    "known=, or measure it.",
                    True,
                )

    def _can_rescale(self, state: int) -> bool:
        """Whether the free coefficients can undo a change in a state's unit, and so leave the others as they were."""
        basis, grid, unit = self.model.basis, self.model.grid, np.eye(self.xi.shape[1])[state]
        terms, scaled = (basis.design(self.states * (1 + by * unit), grid.inputs, grid.t, self.inner) for by in (0, 1))
        factors = (terms * scaled).sum(axis=0) / (terms**2).sum(axis=0)
        if (rms(scaled - factors * terms, 0) > 1e-6 * rms(scaled, 0))[self.xi.any(axis=1)].any():
            return False
        change = np.nan_to_num((unit - np.log2(factors)[:, None]) * self.xi / self.model.scales.effect).ravel()
        moves = self.model.structure.matrix / self.model.scales.effect.reshape(-1, 1)
        moves = np.delete(moves / np.linalg.norm(moves, axis=0), list(self.model.structure.encoded_priors), axis=1)
        return bool(np.linalg.norm(change - moves @ np.linalg.lstsq(moves, change)[0]) <= 1e-6 * np.linalg.norm(change))

    def dependences(self) -> Iterator[Finding]:
        model, basis, structure = self.model, self.model.basis, self.model.structure
        free = structure.matrix[:, ~structure.required].any(axis=1).reshape(basis.allowed.shape)
        if model.system is not None:
            tables, tolerance = model.system.design, 0.02
        elif self.empty or not free.any():
            return
        else:
            grid, width = model.grid, self.sd.shape[1]
            noise = (np.median(self.sd, axis=0) / self.spread[:width]).max()
            tolerance = float(np.clip(8 * noise / np.sqrt(len(grid.t)), 3e-4, 0.015))
            rows = slice(None, None, 1 + len(grid.t) // 2000)
            tables = [basis.design(self.states[rows], grid.inputs[rows], grid.t[rows], self.inner)] * free.shape[1]
            yield from islice(self._constraints(tolerance), 2)
        by_degree = np.argsort(basis.degrees, kind="stable")
        sets: dict[tuple[int, ...], None] = {}
        distinct = {column.tobytes(): (column, table) for column, table in zip(free.T, tables, strict=True)}
        for candidates, table in distinct.values():
            found = dependent_sets(table, by_degree[candidates[by_degree]].tolist(), tolerance)
            sets |= {tuple(sorted(members)): None for members, _ in islice(found, 4)}
        # Many terms of a field's library nearly agree, which matters only among those that may be present.
        plausible = (self.inclusion.max(axis=1) > 0.05) | (model.system is None)
        for members in sorted((each for each in sets if plausible[list(each)].any()), key=len)[:2]:
            yield Finding(
                f"The terms {_listed([basis.names[i] for i in members])} cannot be told apart here: on these data one "
                "is a combination of the rest, so the prior chooses between them. Add a run from another start, or "
                "remove one from the library."
            )

    def _constraints(self, tolerance: float) -> Iterator[Finding]:
        names, table = self.model.basis.states, np.column_stack([np.ones(len(self.states)), self.states])
        for members, weights in dependent_sets(table, range(table.shape[1]), tolerance):
            total = np.zeros(table.shape[1])
            total[members] = weights / weights[np.flatnonzero(members)[0]]
            feeds = self.model.structure.matrix.reshape(*self.xi.shape, -1).transpose(0, 2, 1)
            declared = (np.abs(feeds @ total[1:]) <= 0.1 * np.abs(feeds) @ np.abs(total[1:])).all()
            if np.count_nonzero(total[1:]) > 1 and not declared:
                sides = " ".join(_signed(w, name) for w, name in zip(total[1:], names, strict=True) if w)
                yield Finding(
                    f"The states obey a linear constraint, {sides.removeprefix('+ ')} = {0 - total[0]:.3g}, so many "
                    "sets of terms fit equally well. Declare it with Known(conserved=...), or leave one state out."
                )

    def prior_decides(self) -> Iterator[Finding]:
        prior, names = self.model.coefficient_prior, self.model.structure.names
        slabs = self.theta[:, self.positions.roles["slab"]]
        present = self.switches > 0 if self.positions.has_switches else np.ones(slabs.shape, bool)
        unit = np.sqrt(2) if prior.prior.slab == "laplace" else 1.0
        spreads = [slabs[on, i].std() / unit if on.mean() > 0.3 else 0 for i, on in enumerate(present.T)]
        signed = self.model.structure.sign[prior.order] != 0
        # The weights of a neural variant have no names, and are meant to rest on their prior.
        if vague := [names[i] for i in prior.order[np.array(spreads) > np.where(signed, 0.45, 0.75)] if names[i]]:
            yield Finding(
                f"The prior decides {_listed(vague)}: the data hardly narrow {'them' if vague[1:] else 'it'}. "
                "Add data in which such a term matters, or state what you know with known=."
            )
