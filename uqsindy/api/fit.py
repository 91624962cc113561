"""`fit`: from measurements to the posterior over their equations."""

import inspect
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from tqdm import tqdm

from ..data.checks import MOST_DRAWS, check_seed, check_whole
from ..data.names import listed
from ..errors import ConvergenceWarning, ModelError
from ..inference.averaging import Report, Sampler
from ..inference.settle import Searched, settle
from ..inference.variational.svi import GUIDES
from ..model.model import Model
from ..model.statement import takes_statements
from ..numerics.threads import one_thread
from ..results.checks.verdicts import verdicts
from ..results.groups.filtered import filtered_states
from ..results.groups.inference_data import inference_data
from ..results.mixture import mixed
from ..results.modes import mode_notes
from ..results.posterior import Posterior

METHODS = ("nuts", "svi", "gaussian")
MOST_KEPT = 40_000_000  # Draws x (cells of Ξ + unknowns). A posterior holds several copies of each.


@takes_statements
def fit(
    data: Any,
    library: Any = None,
    *,
    method: str = "nuts",
    seed: int = 0,
    guide: str | None = None,
    chains: int = 4,
    draws: int | None = None,
    progress: bool | None = None,
    **statements: Any,
) -> Posterior:
    """The posterior over the equations x' = Θ(x) Ξ behind noisy measurements.

    Args:
        data: `Data`, a `Field`, or a `Model`, which already holds the arguments about the model.
        library: The candidate terms, or a dict of them by equation. With none, the library starts as
            `Polynomial(2)` and grows by the terms that the evidence pays for.
        method: "nuts" is exact. "svi" and "gaussian" are quicker, and say when they are too rough.
        seed: The same seed gives the same result.
        guide: For "svi": "meanfield", "fullrank" or "flow".
        chains: How many chains to run.
        draws: The draws in each chain. By default NUTS draws until it has converged, up to a cap.
        progress: Whether to show a progress bar. By default it shows in terminals and notebooks.
        **statements: The keywords of `Model`, such as `prior`, `noise`, `process_noise` and `known`.
    """
    check_sampling(method, guide, seed, chains, draws)
    model = _as_model(data, library, statements)
    if not model.positions.size:
        raise ModelError(
            "Nothing is left to infer: the equations, the starts and the error bars are all given. Name a coefficient "
            'in the equations, leave a start out, or pass process_noise="infer".'
        )
    _check_kept(model, chains * (draws or 0))
    grows = model is not data and library is None
    return posterior_of(model, model is not data, [method], seed, guide, chains, draws, progress, grows)


def posterior_of(
    model: Model,
    open_ended: bool,
    methods: Sequence[str],
    seed: int,
    guide: str | None = None,
    chains: int = 4,
    draws: int | None = None,
    progress: bool | None = None,
    grows: bool = False,
    found: Searched | None = None,
) -> Posterior:
    """`fit` for a model that is sampled as it is or, if `open_ended`, only stands for its statement.

    Each of the `methods` takes over if the one before falls short.
    """
    rng = np.random.default_rng(seed)
    # Overflow is how a bad candidate shows itself, and BLAS threads only slow down matrices this small.
    with np.errstate(all="ignore"), one_thread(), _progress(progress) as report:
        report("searching", 0, 0)
        settled = settle(model, open_ended, rng, grows, found)
        for method in methods:
            leader, *others = parts = Sampler(method, guide, chains, draws, rng, report).average(settled.rivals)
            if not leader.draws.failure:
                break
        total = sum(part.draws.stats["lp"].size for part in parts)
        trees = [inference_data(part.density, part.draws, method, rng, total) for part in parts]
        if (filtered := filtered_states([(part.density, part.draws) for part in parts], rng)) is not None:
            trees[0]["filtered"] = filtered
        findings = verdicts(leader.density, leader.draws, trees[0], settled, leader.solver_error)
    if settled.library_note:
        trees[0].attrs["library"] = settled.library_note
    if leader.draws.failure:
        warnings.warn(leader.draws.failure, ConvergenceWarning, stacklevel=3)
    posterior = Posterior(
        leader.density.model,
        mixed(trees, rng),
        notes=[finding.text for finding in findings],
        reliable=not any(finding.disqualifies for finding in findings),
        rivals=[part.density.model for part in others],
        considered=settled.considered,
    )
    posterior.notes += mode_notes(posterior.modes())
    return posterior


def check_sampling(method: str, guide: str | None, seed: int, chains: int, draws: int | None) -> None:
    if method not in METHODS:
        raise ModelError(f"There is no method {method!r}. The valid names are: {listed(METHODS)}.")
    if guide is not None and (guide not in GUIDES or method != "svi"):
        raise ModelError(f'A guide needs method="svi", and is one of {listed(GUIDES)}: got {guide!r} with {method!r}.')
    check_seed(seed)
    check_whole(chains, 1, MOST_DRAWS, "chains", ModelError)
    check_whole(1 if draws is None else draws, 1, MOST_DRAWS, "draws", ModelError)
    if chains * (draws or 2000) > MOST_DRAWS:
        raise ModelError(
            f"{chains} chains of {draws or 2000:,} draws exceed the limit of {MOST_DRAWS:,} in all. Ask for fewer."
        )


def _check_kept(model: Model, draws: int) -> None:
    size = model.basis.allowed.size + model.positions.size
    if draws * size > MOST_KEPT:
        raise ModelError(
            f"{draws:,} draws of this model exceed its limit of {MOST_KEPT // size:,} in all, which keeps within 8 GB "
            "of memory. Ask for fewer."
        )


def _as_model(data: Any, library: Any, statements: dict[str, Any]) -> Model:
    if not isinstance(data, Model):
        return Model(data, library, **statements)
    defaults = {name: each.default for name, each in inspect.signature(fit).parameters.items()}
    changed = [name for name, value in statements.items() if not np.array_equal(value, defaults.get(name, np.nan))]
    if given := ["library"] * (library is not None) + changed:
        raise ModelError(f"A Model already settles {listed(given)}. Pass that to Model(...), or pass the data to fit.")
    return data


@contextmanager
def _progress(wanted: bool | None) -> Iterator[Report]:
    shown = (sys.stderr.isatty() or "ipykernel" in sys.modules) if wanted is None else wanted
    with tqdm(disable=not shown, leave=False, bar_format="{desc} {bar:30} {elapsed}", total=1) as bar:

        def report(stage: str, done: int, total: int) -> None:
            bar.n = done / max(total, 1)
            bar.set_description_str(f"{stage} {done}/{total}" if done else stage)

        yield report
