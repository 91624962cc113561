"""What the user states about a model, checked before anything is compiled."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from ..data.names import as_list, listed, position
from ..data.runs import Data
from ..errors import DataError, ModelError
from ..library.basis import Basis
from ..library.candidates import candidates_given
from ..library.distributions import encode
from ..library.expressions import symbols_in
from ..library.grown import Grown
from ..library.known.positivity import check_absences
from ..library.known.statements import Known
from ..library.known.structure import Structure
from ..library.maps import map_step
from .families import noise_named
from .grid import Grid
from .priors.sizes import with_sizes
from .priors.stated import Prior, SpikeSlab

FORMS = ("trajectory", "weak", "strong")
LEAST_POINTS = 5
MOST_STATES = 30
MOST_COEFFICIENTS = 1000
# Memory grows as rows x states x (coefficients + 60): the Jacobian, and the solver's and the filter's own arrays.
MOST_SIZE, _PER_READING = 50_000_000, 60

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Statement:
    """The data, the candidate terms and the model's keywords. It holds no choice that was made from the data.

    Attributes:
        x0_prior, sigma_prior: Encoded distributions by name.
        process_noise: "auto", "off", "infer", or a fixed q for each state, which is 0 under a noise law.
        noise_correlation: "auto", "off" or "infer".
        varying: "auto", "off", or the names of the unknowns that differ between runs.
        library_given: False if the terms are the default ones.
        known, diffusion: The facts behind `structure`, and the library of g². They are not stored.
    """

    data: Any
    basis: Any
    structure: Structure
    prior: Prior
    noise: str
    form: str
    x0_prior: Mapping[str, Any]
    sigma_prior: Mapping[str, Any]
    process_noise: str | np.ndarray
    noise_correlation: str
    library_given: bool
    varying: str | tuple[str, ...] = "off"
    known: Known | None = field(default=None)
    diffusion: Any = None

    @classmethod
    def of(
        cls,
        data: Any,
        library: Any = None,
        *,
        prior: Prior | None = None,
        noise: str = "auto",
        form: str | None = None,
        x0_prior: Any = None,
        sigma_prior: Any = None,
        process_noise: Any = "auto",
        diffusion: Any = None,
        noise_correlation: Any = None,
        varying: str | bool | Sequence[str] = "auto",
        time_order: int = 1,
        discrete: bool = False,
        lags: int = 1,
        hidden: Sequence[str] = (),
        known: Known | None = None,
    ) -> "Statement":
        """The one declaration of the keywords that `Model`, `fit` and `fit_neural` take. `Model` explains them."""
        if form not in (None, *FORMS):
            raise ModelError(f"There is no form {form!r}. The valid names are: {listed(FORMS)}.")
        if not isinstance(prior, Prior | None):
            raise ModelError(f"{prior!r} is not a prior. Use SpikeSlab(), Laplace() or Horseshoe().")
        step = map_step(data, discrete, lags, time_order)
        basis, free = candidates_given(data, library, known, lags if step else time_order, hidden, step, diffusion)
        form = form or ("trajectory" if isinstance(data, Data) else "weak")
        process = _process_setting(process_noise, getattr(basis, "physical", basis.states))
        process = process if isinstance(process, str) else np.pad(process, (0, len(basis.states) - len(process)))
        # The exact ODE, asked for by name, is the paper's model, whose noise is independent.
        # A map or a noise law is there to explain the very memory that correlated noise would.
        independent = _is(process, "off") or step or diffusion is not None
        correlation = "off" if noise_correlation is None and independent else noise_correlation
        if noise == "auto" and form == "trajectory" and (sigma_prior is not None or not isinstance(process, str)):
            raise ModelError(
                "The size of a noise means something else under each noise model. With sigma_prior or a fixed "
                'process_noise, set noise="normal" or another.'
            )
        if diffusion is not None:
            _check_noise_law(process, known)
            process = np.zeros(len(basis.states))
        if known is not None and known.conserved and _is(process, "auto"):
            process = "off"  # Random kicks would not conserve the total.
        statement = cls(
            data=data,
            basis=basis,
            structure=free,
            prior=prior or SpikeSlab(),
            noise=noise if noise == "auto" else noise_named(noise).name,
            form=form,
            x0_prior=_priors_by_name(x0_prior, basis.states, "x0_prior"),
            sigma_prior=_priors_by_name(sigma_prior, data.names, "sigma_prior"),
            process_noise=process,
            noise_correlation=_correlation_setting(correlation),
            library_given=library is not None,
            varying=_varying_setting(varying, data, form, basis, free),
            known=known,
            diffusion=diffusion,
        )
        if sigma_prior is not None:
            _check_positive_support(sigma_prior)
        return statement.checked()._with_sizes()

    def checked(self) -> "Statement":
        """Itself, if a fit can be made of it."""
        if self.form == "trajectory":
            _check_record(self.data, self.basis.states, self.structure)
            check_absences(self.basis, self.structure, self.data.runs)
        else:
            _check_regression(self)
        return self

    def with_library(self, library: Any) -> "Statement":
        """The same statement with other candidate terms."""
        hidden = [name for name in self.basis.hidden if name not in self.basis.accumulators]
        order, step = self.basis.time_order, self.basis.step
        basis, free = candidates_given(self.data, library, self.known, order, hidden, step, self.diffusion)
        basis = library.marked(basis) if isinstance(library, Grown) else basis
        return replace(self, basis=basis, structure=free).checked()._with_sizes()

    def _with_sizes(self) -> "Statement":
        if self.form != "trajectory":
            return self
        own_scale = getattr(self.prior, "scale", None) is not None
        basis, free = with_sizes(self.grid, self.basis, self.structure, self.x0_prior, own_scale)
        return self if basis is self.basis else replace(self, basis=basis, structure=free)

    @cached_property
    def grid(self) -> Grid:
        return Grid.from_data(self.data, self.basis)

    @cached_property
    def open_equations(self) -> np.ndarray:
        """True for the equations that may be in error: all but those stated in full, unless every one is."""
        basis, structure = self.basis, self.structure
        inner = np.array([not set(basis.parameters).isdisjoint(symbols_in(term)) for term in basis.terms])
        free, fixed = (
            cells.reshape(basis.allowed.shape) for cells in (structure.matrix.any(axis=1), structure.offset != 0)
        )
        unknown: Any = (free | (fixed & inner[:, None])).any(axis=0)
        return (unknown | ~unknown.any()) & ~np.isin(basis.states, list(basis.earlier))

    @property
    def allows_process_noise(self) -> bool:
        return not _is(self.process_noise, "off")

    @property
    def insists_on_process_noise(self) -> bool:
        return not (_is(self.process_noise, "auto") or _is(self.process_noise, "off"))

    def to_dict(self) -> dict[str, Any]:
        """Plain values and arrays, for storage."""
        parts = {name: getattr(self, name) for name in self.__dataclass_fields__ if name not in ("known", "diffusion")}
        stored = {name: part.to_dict() if hasattr(part, "to_dict") else part for name, part in parts.items()}
        return stored | {"is_field": not isinstance(self.data, Data)}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Statement":
        """The inverse of `to_dict`."""
        parts = dict(stored)
        if isinstance(parts.get("varying"), list):
            parts["varying"] = tuple(parts["varying"])
        kinds: dict[str, Any] = {"data": Data, "basis": Basis, "structure": Structure, "prior": Prior}
        if parts.pop("is_field"):
            from ..data.field import Field
            from ..library.field.library import FieldBasis

            kinds |= {"data": Field, "basis": FieldBasis}
        return cls(**parts | {name: kind.from_dict(parts[name]) for name, kind in kinds.items()})


def takes_statements(function: Function) -> Function:
    """Spell out `**statements` in a function's signature, so that editors and notebooks offer them."""
    signature, declared = inspect.signature(function), inspect.signature(Statement.of).parameters.values()
    own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
    added = [each for each in declared if each.kind == each.KEYWORD_ONLY and each.name not in signature.parameters]
    function.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
    return function


def _is(setting: str | np.ndarray, word: str) -> bool:
    return isinstance(setting, str) and setting == word


def _check_noise_law(process: str | np.ndarray, known: Known | None) -> None:
    if not (_is(process, "auto") or _is(process, "infer")):
        raise ModelError("diffusion= finds the size of the process noise itself. Leave process_noise out.")
    if known is not None and known.conserved:
        raise ModelError("Each state gets its own kicks, which conserve no total. Leave one of its states out.")


def _priors_by_name(given: Any, names: Sequence[str], what: str) -> dict[str, dict[str, Any]]:
    """Encoded distributions by name, from one for all or from a mapping."""
    if given is None:
        return {}
    if isinstance(given, Mapping):
        return {
            names[position(name, names, f"state for {what}", ModelError)]: encode(law) for name, law in given.items()
        }
    return dict.fromkeys(names, encode(given))


def _correlation_setting(given: Any) -> str:
    if given is None:
        return "auto"
    if isinstance(given, str) and given in ("auto", "infer", "off"):
        return given
    if given is True or (np.isscalar(given) and given == 0):
        return "infer" if given else "off"
    raise ModelError(f'noise_correlation must be "auto", "infer", or 0 for independent noise: got {given!r}.')


def _varying_setting(given: Any, data: Any, form: str, basis: Any, free: Structure) -> str | tuple[str, ...]:
    possible = form == "trajectory" and isinstance(data, Data) and len(data.runs) > 1
    if isinstance(given, str) and given == "auto":
        return "auto" if possible else "off"
    if given is False or (isinstance(given, list | tuple) and not given):
        return "off"
    if not isinstance(given, str | list | tuple):
        raise ModelError(f'varying must be "auto", False, or the names of coefficients: got {given!r}.')
    if not possible:
        raise ModelError('Coefficients can vary only between several runs, with form="trajectory". Leave varying out.')
    valid, names = (*basis.parameters, *free.names), []
    for name in as_list(given):
        # A term alone means that term in every equation.
        named = [each for each in valid if name == each] or [each for each in valid if each.endswith(f"': {name}")]
        names += named or [valid[position(name, valid, "coefficient to vary", ModelError)]]
    return tuple(dict.fromkeys(names))


def _check_regression(statement: Statement) -> None:
    data, basis = statement.data, statement.basis
    if basis.step or basis.noise_terms:
        raise ModelError(f"The {statement.form} form fits neither a map nor a noise law. Leave form out.")
    about_records = isinstance(data, Data) and (
        basis.observed or any(run.start < run.t[0] or run.censored is not None for run in data.runs)
    )
    if (
        statement.noise not in ("auto", "normal")
        or statement.x0_prior
        or (statement.known and statement.known.x0)
        or statement.insists_on_process_noise
        or statement.noise_correlation == "infer"
        or basis.parameters
        or about_records
    ):
        raise ModelError(
            f"The {statement.form} form is a linear regression with normal noise. Other noise, statements about x0, "
            "process_noise, inner parameters, observed expressions, limits and doses before the first row need "
            'form="trajectory".'
        )


def _check_positive_support(sigma_prior: Any) -> None:
    for law in sigma_prior.values() if isinstance(sigma_prior, Mapping) else [sigma_prior]:
        if not getattr(law.support, "lower_bound", -np.inf) >= 0:
            raise ModelError(
                f"sigma_prior must allow positive values only, but a {type(law).__name__} allows negative ones. "
                "Use one such as LogNormal or HalfNormal."
            )


def _process_setting(given: Any, states: Sequence[str]) -> str | np.ndarray:
    """ "auto", "off", "infer", or a fixed q for each state."""
    if isinstance(given, str) and given in ("auto", "infer"):
        return given
    if isinstance(given, bool):
        return "infer" if given else "off"
    fixed = np.zeros(len(states))
    for name, value in given.items() if isinstance(given, Mapping) else [(None, given)]:
        if isinstance(value, str) or np.ndim(value) or value is None or not 0 <= value < np.inf:
            raise ModelError(
                f'process_noise must be "auto", "infer", 0 for the exact ODE, or a fixed size (one number or a '
                f"mapping by state): got {given!r}."
            )
        fixed[slice(None) if name is None else position(name, states, "state", ModelError)] = value
    return fixed if fixed.any() else "off"


def _check_record(data: Any, states: Sequence[str], structure: Structure) -> None:
    """Refuse a record that is too short to fit, or a request that is too large."""
    if not isinstance(data, Data):
        raise ModelError('A field is fitted in the "weak" form. Leave form out.')
    counts = sum(np.isfinite(run.x).sum(axis=0) for run in data.runs)
    for name, count in zip(data.names, np.atleast_1d(counts), strict=True):
        if count < LEAST_POINTS:
            raise DataError(
                f"Too few points: {name!r} has {count} measurements, and a fit needs at least {LEAST_POINTS} of "
                "each state. Add measurements, or leave the column out and name it in hidden=."
            )
    for name, start in structure.x0.items():
        if np.size(start) not in (1, len(data.runs)):
            raise ModelError(
                f"The known start of {name!r} has {np.size(start)} values for {len(data.runs)} runs. "
                "Give one value, or one for each run."
            )
    rows, free = sum(len(run.t) for run in data.runs), len(structure.names)
    if len(states) > MOST_STATES or free > MOST_COEFFICIENTS:
        raise ModelError(
            f"This model has {len(states)} states and {free:,} candidate coefficients, and a fit takes at most "
            f"{MOST_STATES} and {MOST_COEFFICIENTS:,}. Lower the degree, give each equation its own library, or "
            "use uqsindy.sindy."
        )
    if rows > (most := MOST_SIZE // (len(states) * (free + _PER_READING))):
        raise ModelError(
            f"There are {rows:,} rows, and with {len(states)} states and {free:,} coefficients a fit takes at "
            f'most {most:,}, which keeps within 8 GB of memory. Thin the rows, shrink the library, or pass form="weak".'
        )
