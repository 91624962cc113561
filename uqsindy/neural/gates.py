"""Which gates of the network are open, and what g reads there.

Multiple shooting fits the library and the whole network together by Gauss-Newton. On that fit's linearisation
the evidence of every prior on the weights has a closed form. Every term of the library is present in this
comparison, so a gate opens only for what none of them can supply.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from ..inference.settle import Searched, searched
from ..model.model import Model
from ..model.scales import rough_states
from ..numerics.algebra import log_det, log_sum_exp, normalised, triangle
from ..search.coordinates import Guess
from .network import Layer, Units, Visits, of_unit_size, with_network
from .result import Gates

# A gate is shut, or else it lets g have one of these prior sizes, as a share of its equation's rate.
OPEN_CHANCE = 0.25
SIZES = np.geomspace(0.03, 10, 6)
_SEARCH_ROUGHNESS = 0.1


class Setting(NamedTuple):
    """An open gate: the variables that g reads, and the prior sd of each unit's weight."""

    reads: tuple[int, ...]
    sd: np.ndarray


class Pattern(NamedTuple):
    """Some open gates, by equation, each at its best setting.

    Attributes:
        evidence: The log evidence at those settings.
        log_weight: What adding to that gives the pattern's log posterior: its prior, and the other settings.
    """

    gates: dict[int, Setting]
    evidence: float
    log_weight: float


class Screening(NamedTuple):
    """Every pattern of gates, all shut first, with the library's model as the search has settled it."""

    model: Model
    layer: Layer
    visits: Visits
    patterns: list[Pattern]

    @property
    def best_open(self) -> Pattern:
        return max(self.patterns[1:], key=lambda pattern: pattern.evidence + pattern.log_weight)

    def open_model(self) -> Model:
        """The library plus g, for the best pattern that has an open gate.

        It is spared the kinds of error that the whole network does without. Each would cost a filter over all weights.
        """
        statement = self.model.statement
        if not (self.model.process_noise or self.model.choices.correlated):
            statement = replace(statement, process_noise="off", noise_correlation="off")
        groups = [Units([equation], gate.sd) for equation, gate in self.best_open.gates.items()]
        return with_network(self.model._copy(statement=statement), self.layer, self.visits, groups)

    def chances(self, gain: float | None = None) -> np.ndarray:
        """Each pattern's probability. `gain` is any measured log Bayes factor for `open_model`."""
        logs = np.array([pattern.evidence + pattern.log_weight for pattern in self.patterns])
        if gain is not None:
            logs[0] = self.best_open.evidence - gain + self.patterns[0].log_weight
        return normalised(logs)

    def gates(self, chances: np.ndarray, opened: bool) -> Gates:
        """What to report, given each pattern's probability and whether the best open one was kept."""
        by_gate = {
            equation: min(float(chances @ [equation in each.gates for each in self.patterns]), 1.0)
            for equation in self.patterns[-1].gates
        }
        reads = {equation: gate.reads for equation, gate in self.best_open.gates.items() if opened}
        return Gates(by_gate, reads, self.visits.variables, self.visits.t)


def rough_visits(model: Model) -> Visits:
    """The states as the data show them."""
    basis, grid = model.basis, model.grid
    hidden_mean = model.scales.mean[len(basis.states) - len(basis.hidden) :]
    return Visits(rough_states(grid, basis, hidden_mean), grid.inputs, grid.t, basis.parameter_guess)


def screen(model: Model, alone: Searched, layer: Layer, equations: Sequence[int]) -> Screening:
    """Fit the network to all these equations at once, and weigh every pattern of open gates."""
    rough = rough_visits(model)
    relative = np.where(layer.steep, _SEARCH_ROUGHNESS, 1.0)
    searched_sd = of_unit_size(model, layer, rough, Units(equations, relative))
    whole = with_network(model, layer, rough, [Units(equations, searched_sd)])
    fit = searched(whole, True, _library_fit(alone, whole)).screened[0].fit
    shooting, (level, (estimate, *_)) = fit.shooting, fit.stage
    system = fit.linearised().system

    flow, grid = shooting.flow(level.stiff), shooting.grid
    visits = Visits(flow.unlink(estimate.path), grid.inputs, grid.t, flow.law(estimate.theta)[0][1])
    is_weight = np.append(
        np.zeros(len(estimate.theta) - len(order := whole.coefficient_prior.order), bool),
        order >= len(model.structure.names),
    )
    weights = system[:, :-1][:, is_weight].reshape(len(system), len(searched_sd), len(equations))
    columns = {equation: weights[..., i] / searched_sd for i, equation in enumerate(equations)}
    settings = {equation: _settings(model, layer, visits, equation) for equation in equations}
    patterns = weigh_patterns(system[:, :-1][:, ~is_weight], columns, system[:, -1], settings)
    return Screening(model._copy(choices=shooting.model.choices), layer, visits, patterns)


def _library_fit(alone: Searched, whole: Model) -> list[Guess]:
    """The library's own best fit with g = 0, if it leaves only white noise. A search with the weights can miss it."""
    fit = alone.screened[0].fit
    if any(fit.error_model.kind) or not whole.statement.allows_process_noise:
        return []
    level, shooting = fit.stage.level, fit.shooting
    xi, inner = shooting.xi(level, fit.best), shooting.flow(level.stiff).law(fit.best.theta)[0][1]
    return [Guess(np.pad(xi, ((0, len(whole.basis.names) - len(xi)), (0, 0))), np.asarray(inner))]


def _settings(model: Model, layer: Layer, visits: Visits, equation: int) -> list[Setting]:
    return [Setting(reads, of_unit_size(model, layer, visits, Units([equation], sd))) for reads, sd in layer.shapes()]


def weigh_patterns(
    library: np.ndarray, columns: dict[int, np.ndarray], target: np.ndarray, settings: dict[int, list[Setting]]
) -> list[Pattern]:
    """Every pattern for target = library θ + Σ columns[equation] weights + ε, with θ and ε N(0, 1)."""
    patterns = []
    for opened in product((False, True), repeat=len(columns)):
        equations = [equation for equation, is_open in zip(columns, opened, strict=True) if is_open]
        gates = {equation: settings[equation][-1] for equation in equations}
        log_weight = float(np.log(np.where(opened, OPEN_CHANCE, 1 - OPEN_CHANCE)).sum())
        evidence, spreads = _reduce(library, np.zeros((len(target), 0)), target)[0], {}
        # Each gate in turn takes its best setting given the others. One alone needs no second turn.
        for equation in equations * min(len(equations), 2):
            others = [columns[e][:, gate.sd > 0] * gate.sd[gate.sd > 0] for e, gate in gates.items() if e != equation]
            base, system = _reduce(np.hstack([library, *others]), columns[equation], target)
            gains = np.array([_gains(system, setting.sd) for setting in settings[equation]])
            shape, size = np.unravel_index(gains.argmax(), gains.shape)
            best = settings[equation][shape]
            gates[equation], evidence = Setting(best.reads, SIZES[size] * best.sd), base + gains.max()
            spreads[equation] = log_sum_exp(gains.ravel()) - gains.max() - np.log(gains.size)
        patterns.append(Pattern(gates, float(evidence), log_weight + sum(spreads.values())))
    return patterns


def _reduce(summed: np.ndarray, kept: np.ndarray, target: np.ndarray) -> tuple[float, np.ndarray]:
    """The log evidence with the `summed` columns alone, and the [rows, target] left for `kept`."""
    table, count = np.column_stack([summed, kept, target]), summed.shape[1]
    root = triangle(table, np.eye(count, table.shape[1]))
    return -log_det(root[:count, :count]) - float((root[count:, -1] ** 2).sum()) / 2, root[count:, count:]


def _gains(system: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """The gain in log evidence from weights with these sds, times each of `SIZES`."""
    axes, strengths, _ = np.linalg.svd(system[:, :-1][:, sd > 0] * sd[sd > 0], full_matrices=False)
    signal = np.outer(SIZES, strengths) ** 2
    return ((system[:, -1] @ axes) ** 2 * signal / (1 + signal) - np.log1p(signal)).sum(axis=1) / 2
