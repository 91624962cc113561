"""The map from free parameters to the coefficient matrix."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...data.names import position
from ...errors import ModelError
from .groups import Grouping
from .linear import finite
from .statements import Known


@dataclass(frozen=True, eq=False)
class Structure:
    """Ξ.ravel() = offset + matrix @ free, where Ξ is (term, equation).

    Each free parameter switches on and off as one, whichever cells it feeds.

    Attributes:
        offset: The fixed part of Ξ, flat.
        matrix: (cell, free).
        names: A name for each free parameter.
        required: True for those that are always present.
        sign: -1 or +1 for those whose sign is known, else 0.
        encoded_priors: By index, the priors that replace the default, as `distributions.encode` gives them.
        x0: By state, a known starting value: one number, or an array with one for each run (NaN if unknown).
    """

    offset: np.ndarray
    matrix: np.ndarray
    names: tuple[str, ...]
    required: np.ndarray
    sign: np.ndarray
    encoded_priors: Mapping[int, Mapping[str, Any]]
    x0: Mapping[str, Any]

    def without(self, dropped: np.ndarray) -> "Structure":
        """The structure that lacks the free parameters which are true in `dropped`."""
        kept = np.flatnonzero(~dropped).tolist()
        priors = {new: self.encoded_priors[old] for new, old in enumerate(kept) if old in self.encoded_priors}
        parts: dict[str, Any] = {
            "matrix": self.matrix[:, kept],
            "required": self.required[kept],
            "sign": self.sign[kept],
        }
        return replace(self, names=tuple(self.names[i] for i in kept), encoded_priors=priors, **parts)

    def to_dict(self) -> dict[str, Any]:
        """Plain values and arrays, for storage."""
        cells, columns = np.nonzero(self.matrix)
        return {
            "offset": self.offset,
            "entries": {"cell": cells, "free": columns, "weight": self.matrix[cells, columns]},
            "names": list(self.names),
            "required": self.required,
            "sign": self.sign,
            "priors": [{"free": index, "prior": dict(prior)} for index, prior in self.encoded_priors.items()],
            "x0": dict(self.x0),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Structure":
        """The inverse of `to_dict`."""
        entries = stored["entries"]
        matrix = np.zeros((len(stored["offset"]), len(stored["names"])))
        matrix[np.asarray(entries["cell"], dtype=int), np.asarray(entries["free"], dtype=int)] = entries["weight"]
        return cls(
            offset=np.asarray(stored["offset"], dtype=float),
            matrix=matrix,
            names=tuple(stored["names"]),
            required=np.asarray(stored["required"], dtype=bool),
            sign=np.asarray(stored["sign"], dtype=int),
            encoded_priors={int(entry["free"]): entry["prior"] for entry in stored["priors"]},
            x0=dict(stored["x0"]),
        )


def checked(known: Any) -> Known:
    """The argument `known`, which may be None."""
    if not isinstance(known, Known | None):
        raise ModelError(f'known must be a Known, such as Known(fixed={{"x": "v"}}), not {known!r}.')
    return known or Known()


def structure(basis: Any, known: Known | None = None) -> Structure:
    """The free parameters that a basis leaves, given what is known."""
    grouping = Grouping(basis, known := checked(known))
    offset, groups = grouping.offset, grouping.groups
    if known.conserved:
        from .conservation import conserve

        offset, groups = conserve(grouping, known.conserved)
    matrix = np.zeros((*offset.shape, len(groups)))
    for index, group in enumerate(groups):
        for cell, weight in group.weights.items():
            matrix[(*cell, index)] = weight
    return Structure(
        offset=offset.ravel(),
        matrix=matrix.reshape(offset.size, len(groups)),
        names=tuple(group.name for group in groups),
        required=np.array([group.required for group in groups], dtype=bool),
        sign=np.array([group.sign for group in groups], dtype=int),
        encoded_priors={index: group.prior for index, group in enumerate(groups) if group.prior},
        x0=_starts(basis.states, known.x0 or {}),
    )


def _starts(states: tuple[str, ...], x0: Mapping[str, Any]) -> dict[str, Any]:
    starts = {}
    for name, given in x0.items():
        values = np.array([np.nan if value is None else finite(value, name) for value in np.atleast_1d(given)])
        starts[states[position(name, states, "state", ModelError)]] = values if np.ndim(given) else float(values[0])
    return {name: start for name, start in starts.items() if not np.isnan(start).all()}
