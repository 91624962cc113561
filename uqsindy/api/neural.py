"""`fit_neural`: is something missing from the library, in which equation, and what shape is it?"""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..data.names import as_list, position
from ..data.runs import Data
from ..errors import ConvergenceWarning, DataError, ModelError, ignoring
from ..inference.settle import searched
from ..model.model import Model
from ..model.priors.stated import SpikeSlab
from ..model.statement import takes_statements
from ..neural.gates import rough_visits, screen
from ..neural.network import Layer
from ..neural.result import NeuralFit
from ..numerics.threads import one_thread
from .fit import check_sampling, posterior_of

MOST_GATES, MOST_WEIGHTS = 6, 600
# The network is fitted in full, and its evidence checked, unless the gates are at least this surely shut.
_SURELY_SHUT = 0.7


@takes_statements
def fit_neural(
    data: Data,
    library: Any = None,
    *,
    equations: Sequence[str] | None = None,
    reads: Sequence[str] | None = None,
    method: str | None = None,
    seed: int = 0,
    guide: str | None = None,
    draws: int | None = None,
    progress: bool | None = None,
    **statements: Any,
) -> NeuralFit:
    """Fit x' = Θ(x) Ξ + g(x), where g is a small Bayesian network with a gate for each equation.

    Args:
        data: The time series.
        library: The candidate terms, as for `fit`. g holds only what they cannot express.
        equations: The equations that g may enter. The default is all but the x' = x_t of `time_order=2`.
        reads: The states and inputs that g may depend on. The default is all but the hidden states.
        method: How the weights and the terms are inferred. By default "svi", and "nuts" if that is too rough.
        **statements: The keywords of `Model`. A `prior` must be a `SpikeSlab`.

    The other arguments are those of `fit`.
    """
    methods = ["svi", "nuts"] if method is None else [method]
    check_sampling(methods[0], guide, seed, 4, draws)
    _check(data, statements)
    model = Model(data, library, **statements | {"varying": False})
    gated, layer = _network_for(model, equations, reads)
    with np.errstate(all="ignore"), one_thread():
        found = searched(model, open_ended=True)
        screening = screen(model, found, layer, gated)
    chances, run = screening.chances(), partial(posterior_of, open_ended=True, seed=seed, progress=progress)
    in_full = partial(run, methods=methods, guide=guide, draws=draws)
    with ignoring(ConvergenceWarning):  # Only the fit that is kept should warn.
        if chances[0] < _SURELY_SHUT:
            alone = run(model, methods=["gaussian"], found=found)
            kept = in_full(screening.open_model())
            chances = screening.chances(kept.idata.attrs["log_evidence"] - alone.idata.attrs["log_evidence"])
        if chances[0] >= 0.5:
            kept = alone = in_full(model, found=found)
    result = NeuralFit(kept, alone, screening.gates(chances, opened=kept is not alone))
    if not result.reliable:
        warnings.warn(" ".join(result.notes), ConvergenceWarning, stacklevel=2)
    return result


def _check(data: Any, statements: dict[str, Any]) -> None:
    prior, known = statements.get("prior"), statements.get("known")
    if statements.get("form") not in (None, "trajectory"):
        raise ModelError("fit_neural integrates its equations, so it has no other form. Leave form out.")
    if statements.get("discrete") or statements.get("diffusion") is not None:
        raise ModelError("fit_neural takes neither a map nor a noise law. Use fit for those.")
    if statements.get("varying", False) not in (False, "auto"):
        raise ModelError("fit_neural gives all runs the same coefficients. Leave varying out, or use fit.")
    if not isinstance(data, Data):
        raise DataError(f"fit_neural takes time series as Data, not a {type(data).__name__}.")
    if prior is not None and (not isinstance(prior, SpikeSlab) or prior.spike):
        raise ModelError(f"fit_neural needs a SpikeSlab prior with spike=0, not {prior!r}. Leave prior out.")
    if getattr(known, "conserved", None):
        raise ModelError("The network would not keep a conserved total. Leave conserved out of known.")


def _network_for(model: Model, equations: Any, reads: Any) -> tuple[list[int], Layer]:
    basis, variables = model.basis, rough_visits(model).variables
    names, varies = (*basis.states, *basis.inputs), np.ptp(variables, axis=0) > 0
    possible = [name for name in basis.states if name not in basis.rates]
    readable = [name for name, flag in zip(names, varies, strict=True) if flag and name not in basis.hidden]

    def picked(given: Any, valid: list[str], kind: str) -> list[int]:
        chosen = valid if given is None else [valid[position(n, valid, kind, ModelError)] for n in as_list(given)]
        if not chosen:
            raise ModelError(f"The network needs at least one {kind}. Name some, or leave the argument out.")
        return sorted({names.index(name) for name in chosen})

    gated = picked(equations, possible, "equation")
    layer = Layer.over(variables, picked(reads, readable, "variable"))
    if (count := len(gated) * len(layer.offsets)) > MOST_WEIGHTS or len(gated) > MOST_GATES:
        raise ModelError(
            f"The network would have {len(gated)} gates and {count:,} weights, and the limits are "
            f"{MOST_GATES} and {MOST_WEIGHTS}. Narrow it with equations=[...] or reads=[...]."
        )
    return gated, layer
