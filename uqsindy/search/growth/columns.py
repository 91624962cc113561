"""The offers as columns of a regression.

An offer with inner unknowns is screened at a grid of their values. Each cell of the grid has three columns: the
term, and either its slopes by two unknowns or its slope and curvature by one. They let the unknowns move within
the cell. All cells of all shapes of one variable are mixtures of a few dozen functions, so
only those functions pass through the smoother.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts2, chebvander

from ...library.offers import Offer, Shape, is_amount

WIDTH = 3
# The grid reaches this many prior sds each way, in cells that are at most this many wide.
_REACH, _WIDEST_CELL = 2.4, 1.3
# The prior sd of an unknown's move within its cell, as a share of the cell.
_MOVE = 0.6
_KNOTS, _PRECISION = 80, 3e-6


class Cells(NamedTuple):
    """A grid of inner unknowns in prior sds: `centres` (cell, unknown), the sd of `moves` from them, and weights."""

    centres: np.ndarray
    moves: np.ndarray
    log_weights: np.ndarray

    @classmethod
    def of(cls, shape: Shape) -> "Cells":
        counts = np.array([unknown.cells for unknown in shape.unknowns], int)
        widths = np.minimum(2 * _REACH / (counts - 1), _WIDEST_CELL)
        centres = widths * (np.array(list(itertools.product(*map(range, counts)))) - (counts - 1) / 2)
        log_weights = -(centres**2).sum(axis=1) / 2
        return cls(centres, _MOVE * widths, log_weights - np.logaddexp.reduce(log_weights))


class Products(NamedTuple):
    """Inner products of each cell's columns with themselves and with some others, and among those others.

    They are (column, column, cell), (other, column, cell) and (other, other).
    """

    own: np.ndarray
    cross: np.ndarray
    others: np.ndarray


class _Mixtures:
    """A few functions of one variable, and for each of its shapes their `weights` (function, column, cell)."""

    def __init__(self, name: str, values: np.ndarray, cells: Mapping[Shape, Cells]) -> None:
        margin = 0.05 * np.ptp(values)
        low, high = values.min() - margin, values.max() + margin
        low = max(low, values.min() / 2, 0) if is_amount(values) else low
        self._knots = low + (high - low) * (1 + chebpts2(_KNOTS)) / 2
        tables = [self._table(shape, name, grid) for shape, grid in cells.items()]
        everything = np.hstack([(table / np.abs(table[:, :1]).max(axis=0)).reshape(_KNOTS, -1) for table in tables])
        variances, functions = np.linalg.eigh(everything @ everything.T)
        functions = functions[:, variances > _PRECISION**2 * variances[-1]]
        self._series = np.linalg.solve(chebvander(chebpts2(_KNOTS), _KNOTS - 1), functions)
        self.weights = {shape: np.tensordot(functions.T, table, 1) for shape, table in zip(cells, tables, strict=True)}

    def _table(self, shape: Shape, name: str, cells: Cells) -> np.ndarray:
        table, knots, nudge = np.zeros((_KNOTS, WIDTH, len(cells.centres))), {name: self._knots[:, None]}, 1e-2
        table[:, 0] = shape.value(knots, cells.centres.T)
        for i, move in enumerate(np.diag(cells.moves), start=1):
            up, down = (shape.value(knots, (cells.centres + by * move).T) for by in (nudge, -nudge))
            table[:, i] = (up - down) / (2 * nudge)
            if len(cells.moves) == 1:
                table[:, 2] = (up + down - 2 * table[:, 0]) / (2 * nudge**2)
        return table

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return chebvander(np.interp(values, self._knots[[0, -1]], [-1, 1]), _KNOTS - 1) @ self._series


class Columns:
    """The cells of all `offers`, side by side. An offer without unknowns has one cell.

    Attributes:
        starts: Where each offer's cells begin.
        owner: Each cell's offer.
        log_prior: Each cell's prior log odds.
    """

    def __init__(self, offers: Sequence[Offer], variables: Mapping[str, np.ndarray]) -> None:
        self.cells = {shape: Cells.of(shape) for shape in dict.fromkeys(o.shape for o in offers if o.shape.unknowns)}
        self._plain = [offer for offer in offers if not offer.shape.unknowns]
        self._groups: dict[tuple[str, str | None], list[Offer]] = {}
        for offer in offers:
            if offer.shape.unknowns:
                self._groups.setdefault((offer.shape.variable, offer.factor), []).append(offer)
        self._mixtures = {
            name: _Mixtures(name, variables[name], {s: cells for s, cells in self.cells.items() if s.variable == name})
            for name in dict.fromkeys(name for name, _ in self._groups)
        }
        self._weights = [
            np.concatenate([self._mixtures[name].weights[offer.shape] for offer in group], axis=-1)
            for (name, _), group in self._groups.items()
        ]
        self.offers = [*self._plain, *(offer for group in self._groups.values() for offer in group)]
        weights = [self.cells[o.shape].log_weights if o.shape.unknowns else np.zeros(1) for o in self.offers]
        self.owner = np.repeat(np.arange(len(weights)), list(map(len, weights)))
        self.starts = np.flatnonzero(np.diff(self.owner, prepend=-1))
        self.log_prior = np.concatenate(weights) + np.log([offer.probability for offer in self.offers])[self.owner]

    def functions(self, variables: Mapping[str, np.ndarray]) -> np.ndarray:
        """The values (..., function) of all that the columns are mixed from."""
        mixed = {name: mixtures(variables[name]) for name, mixtures in self._mixtures.items()}
        parts = [np.stack([offer.value(variables, ()) for offer in self._plain], axis=-1)]
        parts += [
            mixed[name] * variables[factor][..., None] if factor else mixed[name] for name, factor in self._groups
        ]
        return np.concatenate(parts, axis=-1)

    def products(self, rows: np.ndarray, others: np.ndarray) -> Products:
        """The products for `rows` (row, function), which is any linear image of `functions`, and (row, other)."""
        plain, across = len(self._plain), others.T @ rows
        own, cross = [np.zeros((WIDTH, WIDTH, plain))], [np.zeros((len(across), WIDTH, plain))]
        own[0][0, 0], cross[0][:, 0] = np.einsum("rf,rf->f", rows[:, :plain], rows[:, :plain]), across[:, :plain]
        start = plain
        for weights in self._weights:
            at, start = slice(start, start + len(weights)), start + len(weights)
            own.append(np.einsum("fic,fjc->ijc", weights, np.tensordot(rows[:, at].T @ rows[:, at], weights, 1)))
            cross.append(np.tensordot(across[:, at], weights, 1))
        return Products(np.concatenate(own, axis=-1), np.concatenate(cross, axis=-1), others.T @ others)

    def at(self, cell: int) -> tuple[Offer, np.ndarray]:
        """A cell's offer, and its inner unknowns in prior sds."""
        offer, start = self.offers[self.owner[cell]], self.starts[self.owner[cell]]
        return offer, self.cells[offer.shape].centres[cell - start] if offer.shape.unknowns else np.zeros(0)
