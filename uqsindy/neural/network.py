"""x' = Θ(x) Ξ + g(x) as an ordinary `Model`, whose last terms are the hidden units of a small network.

The hidden layer is laid over the visited states. Each unit has its least-squares fit by the library taken
off, so that g cannot absorb what the library can express. The output weights are coefficients that are always
present.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ..library.basis import Basis, Evaluator
from ..library.expressions import Symbol
from ..library.known.structure import Structure
from ..model.model import Model
from ..model.priors.defaults import Priors
from ..model.priors.stated import SpikeSlab
from ..model.scales import rms

# The prior sd of a steep unit's weight, relative to a gentle one's. The evidence chooses among these.
ROUGHNESS = (0.01, 0.1, 1.0)
# The units mimic a term if they reproduce it to within this share of its spread.
_MIMICKED = 0.3
_GENTLE_CENTRES, _STEEP_UNITS = np.linspace(-0.9, 0.9, 4), 7


class Visits(NamedTuple):
    """Where the system has been: states (point, state), inputs (point, input), times and inner parameters."""

    x: np.ndarray
    inputs: np.ndarray
    t: np.ndarray
    parameters: np.ndarray

    @property
    def variables(self) -> np.ndarray:
        """(point, variable): the states, then the inputs."""
        return np.hstack([self.x, self.inputs])


class Layer(NamedTuple):
    """The units tanh(variables @ slopes + offsets), with slopes as (variable, unit)."""

    slopes: np.ndarray
    offsets: np.ndarray
    steep: np.ndarray

    @classmethod
    def over(cls, variables: np.ndarray, read: Sequence[int]) -> "Layer":
        """Units across the range of each variable that is read, and along the diagonals of each pair."""
        low, high = np.quantile(variables, [0.005, 0.995], axis=0)
        middle, half = (low + high) / 2, np.where(high > low, (high - low) / 2, np.inf)
        axes, standard = np.eye(len(middle)), (variables - middle) / half
        turns = np.radians([30, 60, 120, 150] if len(read) == 2 else [45, 135])
        crossings = np.linspace(-1.2, 1.2, 4 if len(read) < 5 else 3)
        units = [(0 * axes[0], 1.0, False)]  # A constant, for a library that has none.
        for i in read:
            units += [(axes[i], centre, False) for centre in _GENTLE_CENTRES]
            units += [(slope * axes[i], -slope * centre, True) for centre, slope in _steep(standard[:, i])]
        for i, j in combinations(read, 2):
            units += [(np.cos(a) * axes[i] + np.sin(a) * axes[j], c, False) for a in turns for c in crossings]
        directions, offsets, steep = map(np.array, zip(*units, strict=True))
        slopes = directions.T / half[:, None]
        return cls(slopes, offsets - middle @ slopes, steep)

    def __call__(self, variables: np.ndarray) -> np.ndarray:
        return np.tanh(variables @ self.slopes + self.offsets)

    def shapes(self) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
        """The rival priors on g: the variables that it reads, and the relative sd of each unit's weight."""
        reads = self.slopes != 0
        everything = tuple(map(int, np.flatnonzero(reads.any(axis=1))))
        for chosen in dict.fromkeys([*combinations(everything, 1), *combinations(everything, 2), everything]):
            inside = ~np.delete(reads, chosen, axis=0).any(axis=0)
            for roughness in ROUGHNESS:
                yield chosen, inside * np.where(self.steep, roughness, 1.0)


def _steep(values: np.ndarray) -> Iterator[tuple[float, float]]:
    """The centres and slopes of units on [-1, 1] that are closer and steeper where the values crowd."""
    levels = np.linspace(0.005, 0.995, _STEEP_UNITS)
    centres = (2 * levels - 1) / 3 + 2 * np.quantile(values, levels) / 3
    return zip(centres, 1.1 / np.gradient(centres), strict=True)


class Units(NamedTuple):
    """Units that feed some equations, with the prior sd of each weight as a share of the equation's rate."""

    equations: Sequence[int]
    sd: np.ndarray


@dataclass(frozen=True, eq=False)
class _NetworkEvaluator:
    library: Evaluator
    slopes: np.ndarray
    offsets: np.ndarray
    projection: np.ndarray

    @property
    def delays(self) -> Any:
        return self.library.delays

    def lags(self, xp: Any, p: Any) -> list[Any]:
        return self.library.lags(xp, p)

    def __call__(self, xp: Any, x: Any, u: Any, t: Any, p: Any) -> Any:
        terms, variables = self.library(xp, x, u, t, p), [*x, *(() if u is None else u)]

        values = xp.stack(xp.broadcast_arrays(*variables, *terms))
        along_units = (-1, *[1] * (values.ndim - 1))

        # Sums of products fuse into the solver's loop, where a matrix product would not.
        def combined(values: Any, rows: np.ndarray) -> Any:
            return sum(values[i] * row.reshape(along_units) for i, row in enumerate(rows) if row.any())

        terms = values[len(variables) :]
        units = xp.tanh(combined(values, self.slopes) + self.offsets.reshape(along_units))
        # As one array, since a list of so many units would take seconds to trace.
        return xp.concatenate([terms, units - combined(terms, self.projection)])


@dataclass(frozen=True, eq=False)
class NetworkBasis(Basis):
    """A library's terms, then the units. Those are not `allowed`, so that SINDy's guesses omit them."""

    library: Basis = field(kw_only=True)
    network: _NetworkEvaluator = field(kw_only=True)

    @cached_property
    def evaluator(self) -> Any:
        return self.network

    @cached_property
    def uses_time(self) -> bool:
        return self.library.uses_time

    @classmethod
    def of(cls, library: Basis, slopes: np.ndarray, offsets: np.ndarray, projection: np.ndarray) -> "NetworkBasis":
        """With `slopes` (variable, unit), `offsets` (unit,) and each unit's `projection` (term, unit)."""
        parts: dict[str, Any] = {each.name: getattr(library, each.name) for each in fields(Basis)} | {
            "terms": (*library.terms, *(Symbol(f"unit {i + 1}") for i in range(len(offsets)))),
            "allowed": np.pad(library.allowed, ((0, len(offsets)), (0, 0))),
        }
        return cls(**parts, library=library, network=_NetworkEvaluator(library.evaluator, slopes, offsets, projection))

    def to_dict(self) -> dict[str, Any]:
        """The library's own record, and beside it the arguments of `of`."""
        units = {name: getattr(self.network, name) for name in ("slopes", "offsets", "projection")}
        return self.library.to_dict() | {"units": units}


def with_units(model: Model, stored: Mapping[str, Any]) -> Model:
    """A model that was read from the record `stored`, with the units that its basis left unread."""
    if (units := stored["statement"]["basis"].get("units")) is None:
        return model
    statement = replace(model.statement, basis=NetworkBasis.of(model.basis, **units))
    return model._copy(statement=statement, priors=Priors.from_dict(model.priors.to_dict(), statement))


def _beyond_library(model: Model, layer: Layer, visits: Visits, group: Units) -> tuple[np.ndarray, np.ndarray]:
    """The projection (term, unit) of a group's units on the terms that they could mimic, and the rms left.

    A term in other variables is left out. Projecting on it would bias its coefficient by a chance
    correlation, and make g depend on those variables.
    """
    inferred = model.structure.matrix.any(axis=1).reshape(model.basis.allowed.shape)
    design, used = model.basis.design(*visits), inferred[:, list(group.equations)].all(axis=1)
    defined = np.isfinite(design[:, used]).all(axis=1)
    design, units = np.where(used, design[defined], 0), layer(visits.variables[defined])[:, group.sd > 0]
    size = np.maximum(rms(design, 0), 1e-300)
    design = design / size
    missed = rms(design - units @ np.linalg.lstsq(units, design, rcond=1e-7)[0], 0)
    used &= missed < _MIMICKED * design.std(axis=0) + 1e-6
    projection = np.zeros((len(used), units.shape[1]))
    projection[used] = np.linalg.lstsq(design[:, used], units, rcond=1e-7)[0]
    return projection / size[:, None], rms(units - design @ projection, 0)


def of_unit_size(model: Model, layer: Layer, visits: Visits, group: Units) -> np.ndarray:
    """The group's sds, scaled so that g has a prior rms of one rate."""
    left = _beyond_library(model, layer, visits, group)[1]
    return group.sd / max(float(np.linalg.norm(group.sd[group.sd > 0] * left)), 1e-4)


def with_network(model: Model, layer: Layer, visits: Visits, groups: Sequence[Units]) -> Model:
    """The model with each group's units as further terms. Their weights are the last free parameters."""
    basis, scales = model.basis, model.scales
    kept = np.concatenate([np.flatnonzero(group.sd) for group in groups])
    sd = np.concatenate([group.sd[group.sd > 0] for group in groups])
    projection = np.hstack([_beyond_library(model, layer, visits, group)[0] for group in groups])
    feeds = np.vstack(
        [
            np.tile(np.isin(range(len(basis.states)), group.equations), (int(np.count_nonzero(group.sd)), 1))
            for group in groups
        ]
    )
    extended = NetworkBasis.of(basis, layer.slopes[:, kept], layer.offsets[kept], projection)
    # A default slab is `default_scale` rates over the term's size, so these sizes give the right sds.
    size = SpikeSlab.default_scale / sd
    prior = replace(model.prior, scale=_for_library_alone(model.prior, basis))  # type: ignore[call-arg]
    structure = _with_weights(model.structure, feeds)
    return model._copy(
        statement=replace(model.statement, basis=extended, structure=structure, prior=prior),
        scales=replace(scales, size=np.append(scales.size, size), magnitude=np.append(scales.magnitude, 0 * sd + 1)),
    )


def _with_weights(structure: Structure, feeds: np.ndarray) -> Structure:
    (cells, free), count = structure.matrix.shape, int(feeds.sum())
    matrix = np.pad(structure.matrix, ((0, feeds.size), (0, count)))
    matrix[cells + np.flatnonzero(feeds), free + np.arange(count)] = 1
    return replace(
        structure,
        offset=np.pad(structure.offset, (0, feeds.size)),
        matrix=matrix,
        names=structure.names + ("",) * count,  # Verdicts pass over parameters that have no name.
        required=np.pad(structure.required, (0, count), constant_values=True),
        sign=np.pad(structure.sign, (0, count)),
    )


def _for_library_alone(prior: Any, basis: Basis) -> Any:
    """A stated scale, spelt out term by term so that it does not reach the units."""
    if prior.scale is None:
        return None
    scales = prior.scale if isinstance(prior.scale, Mapping) else dict.fromkeys(basis.states, prior.scale)
    return {
        equation: scale if isinstance(scale, Mapping) else dict.fromkeys(basis.names, scale)
        for equation, scale in scales.items()
    }
