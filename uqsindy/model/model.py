"""`Model`: a NumPyro model with every choice settled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import numpyro

from ..data.names import listed
from ..data.runs import Data
from ..errors import DataError, ModelError
from ..library.basis import Basis, resolve
from ..library.known.structure import Structure, structure
from ..library.libraries import Polynomial
from . import arguments, choices
from .assembly import assemble
from .choices import Choices
from .describe import describe
from .families import FAMILIES, Family, noise_named
from .grid import Grid
from .likelihoods import StateSpace
from .priors.coefficients import CoefficientPrior
from .priors.sites import Site
from .priors.stated import Prior, SpikeSlab
from .scales import Scales, is_featureless, measure_scales, rms

FORMS = ("trajectory", "weak", "strong")


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Model:
    """The joint distribution of the coefficients and the data. Call it to run it as a NumPyro model.

    It takes the same arguments about the model as `fit`, and prints its priors. Its deterministic sites are
    `xi`, `x0` and `sigma`, in your units. Under `SpikeSlab` the site `switches` is discrete.

    A model built here takes its noise family and solver steps from the raw data. `fit(model)` keeps the
    family, and checks the rest against the fitted equations. `posterior.model` is the one that was sampled.
    """

    data: Any
    basis: Any
    structure: Structure
    prior: Prior
    form: str
    x0_prior: Mapping[str, Any]
    sigma_prior: Mapping[str, Any]
    process_setting: str | np.ndarray
    scales: Scales
    choices: Choices
    system: Any

    def __init__(
        self,
        data: Any,
        library: Any = None,
        *,
        prior: Prior | None = None,
        noise: str = "auto",
        form: str | None = None,
        x0_prior: Any = None,
        sigma_prior: Any = None,
        process_noise: Any = "auto",
        time_order: int = 1,
        hidden: Sequence[str] = (),
        known: Any = None,
    ) -> None:
        basis, form = _resolve(data, library, form, time_order, hidden)
        if not isinstance(prior, Prior | None):
            raise ModelError(f"{prior!r} is not a prior. Use SpikeSlab(), Laplace() or Horseshoe().")
        setting = arguments.process_setting(process_noise, basis.states)
        if noise == "auto" and form == "trajectory" and (sigma_prior is not None or not isinstance(setting, str)):
            raise ModelError(
                "The size of a noise means something else under each noise model. With sigma_prior or a fixed "
                'process_noise, set noise="normal" or another.'
            )
        if getattr(known, "conserved", None) and isinstance(setting, str) and setting == "auto":
            setting = "off"  # Random kicks would not conserve the total.
        self._set(
            basis=basis,
            form=form,
            structure=structure(basis, known),
            prior=prior or SpikeSlab(),
            x0_prior=arguments.priors_by_state(x0_prior, basis.states, "x0_prior"),
            sigma_prior=arguments.priors_by_state(sigma_prior, data.names, "sigma_prior"),
            process_setting=setting,
        )
        if sigma_prior is not None:
            arguments.check_positive_support(sigma_prior)
        self._attach(data, noise)

    def _set(self, **values: Any) -> None:
        self.__dict__.update(values)

    def _copy(self, **changes: Any) -> "Model":
        model = Model.__new__(Model)
        kept = [field.name for field in fields(self)] + ["grid"] * ("grid" in vars(self) and "data" not in changes)
        model._set(**{name: getattr(self, name) for name in kept} | changes)
        return model

    def _attach(self, data: Any, noise: str) -> None:
        self._set(data=data)
        if self.form == "trajectory":
            self._attach_record(noise)
        else:
            self._attach_system(noise)
        self.coefficient_prior  # noqa: B018  It checks the prior against the library now.

    def _attach_record(self, noise: str) -> None:
        arguments.check_record(self.data, self.basis.states, self.structure)
        grid = self.grid
        family = choices.likely_noise(grid, self.noise_candidates) if noise == "auto" else noise_named(noise)
        choices.check_noise_suits(family, self.data, self.structure.x0, self.sigma_prior)
        priors = {name: Site.with_law(name, law) for name, law in self.x0_prior.items() if name in self.basis.hidden}
        hints = {name: site.constrain(np, np.zeros(1))[0] for name, site in priors.items()} | dict(self.structure.x0)
        scales = measure_scales(grid, self.basis, {name: float(np.mean(hint)) for name, hint in hints.items()})
        origins = {rate: state for state, rate in self.basis.rates.items()}
        sources = [self.basis.states.index(origins.get(name, name)) for name in self.basis.states]
        exact = isinstance(self.process_setting, str) and self.process_setting != "infer"
        settled = Choices(
            noise=family.name,
            noise_note="the scale on which the data are smoother" if noise == "auto" else "as you asked",
            background=0.1 * rms(grid.y[:, : len(self.data.names)], 0),
            steps=choices.steps_for_pace(grid, scales, 8, 32),
            stiff=False,
            process_floor=None if exact else choices.process_floor(grid, choices.resolution(grid, scales, family)),
            widening=np.ones(len(self.basis.states)),
            featureless=np.array([is_featureless(grid, grid.y[:, i]) for i in sources]),
        )
        self._set(scales=scales, choices=settled, system=None)

    def _attach_system(self, noise: str) -> None:
        from ..regression.whitened import whitened_system

        wants_process = not isinstance(self.process_setting, str) or self.process_setting == "infer"
        if (
            noise not in ("auto", "normal")
            or self.x0_prior
            or self.structure.x0
            or wants_process
            or self.basis.parameters
        ):
            raise ModelError(
                f"The {self.form} form is a linear regression with normal noise. Other noise, statements about x0, "
                'process_noise and inner parameters need a time series and form="trajectory".'
            )
        system = whitened_system(self.data, self.basis, self.form)
        ones = np.ones(len(system.rate))
        scales = Scales(0 * ones, ones, system.rate, system.size, system.size)
        settled = Choices(
            noise="normal",
            noise_note="as this form assumes",
            background=ones,
            steps=np.zeros(0, int),
            stiff=False,
            process_floor=None,
            widening=ones,
            featureless=np.zeros(len(ones), bool),
        )
        self._set(scales=scales, choices=settled, system=system)

    def with_choices(self, **changes: Any) -> "Model":
        """The same model with some of its `Choices` changed."""
        return self._copy(choices=replace(self.choices, **changes))

    def with_prior(self, prior: Prior) -> "Model":
        """The same model under another prior on the coefficients."""
        return self._copy(prior=prior)

    def with_data(self, data: Any) -> "Model":
        """The same library, prior and kinds of noise on other measurements of the same states."""
        ours, theirs = ((*each.names, *getattr(each, "input_names", ())) for each in (self.data, data))
        if ours != theirs or type(data) is not type(self.data):
            raise DataError(f"The model is for {listed(ours)}, in that order, but the data hold {listed(theirs)}.")
        settled = self.choices.searched and isinstance(self.process_setting, str)
        model = self._copy(
            data=data, **({"process_setting": "infer" if self.process_noise else "off"} if settled else {})
        )
        model._attach(data, self.noise)
        return model

    def __call__(self) -> None:
        with numpyro.validation_enabled(False):  # A trajectory that blows up is NaN, which samplers reject.
            self.space()

    @cached_property
    def space(self) -> StateSpace:
        return assemble(self)

    @cached_property
    def grid(self) -> Grid:
        return Grid.from_data(self.data, len(self.basis.states))

    @cached_property
    def coefficient_prior(self) -> CoefficientPrior:
        return CoefficientPrior.build(self.prior, self.basis, self.structure, self.scales, self.choices)

    @property
    def noise(self) -> str:
        """The name of the measurement noise."""
        return self.choices.noise

    @property
    def noise_candidates(self) -> list[Family]:
        """The families of noise that could have produced the data."""
        return choices.suitable_noises(self.grid, [self.structure.x0.get(name, 1) for name in self.data.names])

    @property
    def noise_note(self) -> str:
        """How the measurement noise was chosen."""
        return self.choices.noise_note

    @property
    def process_noise(self) -> bool:
        """Whether the states are disturbed between measurements."""
        return self.choices.process_floor is not None

    @property
    def log_states(self) -> np.ndarray:
        """True for the states whose noise acts on their logarithm."""
        return np.arange(len(self.basis.states)) < len(self.data.names) * FAMILIES[self.noise].logarithmic

    @property
    def open_equations(self) -> np.ndarray:
        """True for the equations that may be in error: all but those stated in full, unless every one is."""
        unknown: Any = self.structure.matrix.any(axis=1).reshape(self.basis.allowed.shape).any(axis=0)
        return unknown | ~unknown.any()

    @property
    def inclusion_threshold(self) -> float | None:
        """Without a spike, a term counts as included where it supplies this share of its equation's rate."""
        return None if isinstance(self.prior, SpikeSlab) else 0.02

    def to_dict(self) -> dict[str, Any]:
        """Plain values and arrays, for storage."""
        parts = {name: getattr(self, name) for name in ("data", "basis", "structure", "prior", "system")}
        return {name: None if part is None else part.to_dict() for name, part in parts.items()} | {
            "is_field": not isinstance(self.data, Data),
            "form": self.form,
            "x0_prior": dict(self.x0_prior),
            "sigma_prior": dict(self.sigma_prior),
            "process_setting": self.process_setting,
            "scales": dict(vars(self.scales)),
            "choices": dict(vars(self.choices)),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Model":
        """The inverse of `to_dict`."""
        kinds: dict[str, Any] = {"data": Data, "basis": Basis, "structure": Structure, "prior": Prior}
        if stored["system"] is not None:
            from ..regression.whitened import WhitenedSystem

            kinds["system"] = WhitenedSystem
        if stored["is_field"]:
            from ..data.field import Field
            from ..library.field.library import FieldBasis

            kinds |= {"data": Field, "basis": FieldBasis}
        model = cls.__new__(cls)
        model._set(**{field.name: stored[field.name] for field in fields(cls)})
        model._set(**{name: kind.from_dict(stored[name]) for name, kind in kinds.items()})
        model._set(scales=Scales(**stored["scales"]), choices=Choices(**stored["choices"]))
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return Model.from_dict, (self.to_dict(),)

    def __repr__(self) -> str:
        return describe(self)


def _resolve(data: Any, library: Any, form: str | None, time_order: int, hidden: Sequence[str]) -> tuple[Any, str]:
    if form not in (None, *FORMS):
        raise ModelError(f"There is no form {form!r}. The valid names are: {listed(FORMS)}.")
    if isinstance(data, Data):
        library = Polynomial(2) if library is None else library
        basis = resolve(library, data.names, data.input_names, time_order=time_order, hidden=hidden)
        return basis, form or "trajectory"

    from ..data.field import Field
    from ..library.field.library import resolve_field

    if not isinstance(data, Field):
        raise DataError(
            f"The data are a {type(data).__name__}. Wrap them first: Data(x, t), Data.from_frame(frame, time=...), "
            "read_table(path, time=...) or Field(u, t=..., x=...)."
        )
    if form == "trajectory" or time_order != 1 or hidden:
        raise ModelError('A field is fitted in the "weak" form, first order in time and with nothing hidden.')
    return resolve_field(library, data), form or "weak"
