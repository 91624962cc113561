"""`Model`: a NumPyro model with every choice settled."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import numpyro

from ..data.names import listed
from ..dynamics.ode.stepping import schedule
from ..dynamics.ode.transitions import Transition, transition_of
from ..errors import DataError
from ..library.known.structure import Structure
from . import choices
from .choices import Choices
from .describe import describe
from .families import FAMILIES, Family
from .filter import Filter
from .grid import Grid
from .observations import Direct, Expressions, Measurements, Observation, Readings
from .priors.coefficients import CoefficientPrior
from .priors.defaults import Priors
from .priors.positions import Positions
from .priors.stated import Prior, SpikeSlab
from .scales import Scales
from .state_space import Exact, Filtered, Likelihood, LinearSystem, StateSpace
from .statement import Statement, takes_statements


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Model:
    """The joint distribution of the coefficients and the data. Call it to run it as a NumPyro model.

    Its deterministic sites are `xi`, `x0` and `sigma`, in your units. Under `SpikeSlab` the site `switches` is
    discrete. Printing it shows its priors. Where an argument is "auto", a model built here takes the simplest
    choice that the raw data allow, and `fit(model)` samples exactly that distribution.

    Args:
        data: `Data` or a `Field`.
        library: The candidate terms, or a dict of them by equation. The default is that of `sindy`, and does
            not grow as that of `fit` does.
        **statements: Any of these keywords.

            - `prior`: `SpikeSlab()`, which is the default, `Laplace()` or `Horseshoe()`.
            - `noise`: "normal", "lognormal", "proportional", "counts" or "student". The default is "auto".
            - `process_noise`: "auto"; 0 for the exact ODE; "infer" to have it always; or a number or a mapping
              by state, which fixes its size q in dx = f dt + q dW.
            - `diffusion`: A library, or a dict of them by equation, for g² in the Itô equation dx = f dt + g dW.
            - `noise_correlation`: "auto"; 0 for independent noise, which is the default beside
              `process_noise=0`, `diffusion` and `discrete`; or "infer" to have noise that is correlated in time.
            - `varying`: Which coefficients differ between runs: "auto", False for none, or their names.
            - `form`: "trajectory" integrates the equations, and is the default for `Data`. "weak" and "strong"
              are linear regressions, which are cheaper and blunter. A `Field` takes "weak".
            - `x0_prior`: A NumPyro distribution for every state's start, or a mapping by state.
            - `sigma_prior`: The same for the size of the noise. It needs an explicit `noise`.
            - `time_order`: 2 for a second-order system measured by position alone.
            - `discrete`, `lags`: With `discrete=True` the equations give the next state, from the last `lags`
              states. The earlier ones are named `x_lag1`, `x_lag2` and so on.
            - `hidden`: The names of states that were never measured.
            - `known`: What is already known of the equations, as a `Known`.
    """

    statement: Statement
    scales: Scales
    choices: Choices
    system: Any

    @takes_statements
    def __init__(self, data: Any, library: Any = None, **statements: Any) -> None:
        self._from_raw_data(Statement.of(data, library, **statements))

    def _from_raw_data(self, statement: Statement) -> Self:
        if statement.form == "trajectory":
            system, (scales, settled) = None, choices.of_record(statement)
        else:
            from ..regression.whitened import whitened_system

            system = whitened_system(statement.data, statement.basis, statement.form)
            scales, settled = choices.of_regression(system)
        self.__dict__.update(statement=statement, scales=scales, choices=settled, system=system)
        self.priors  # noqa: B018  It checks the prior against the library now.
        return self

    def _copy(self, **changes: Any) -> Self:
        """Default priors follow the changes, unless `priors` is one of them."""
        model = object.__new__(type(self))
        model.__dict__.update({field.name: getattr(self, field.name) for field in fields(self)} | changes)
        return model

    def with_solver(self, steps: np.ndarray, stiff: bool) -> Self:
        """The same distribution, integrated in other steps."""
        return self._copy(choices=replace(self.choices, steps=steps, stiff=stiff), priors=self.priors)

    def with_choices(self, **changes: Any) -> Self:
        """The model with some of its `Choices` changed, and with the default priors that go with them."""
        return self._copy(choices=replace(self.choices, **changes))

    def under(self, stored: Mapping[str, Any]) -> Self:
        """The same statement under the choices and priors that `to_dict` stored for another error model."""
        return self._copy(
            choices=Choices(**stored["choices"]), priors=Priors.from_dict(stored["priors"], self.statement)
        )

    def with_prior(self, prior: Prior) -> Self:
        """The same model under another prior on the coefficients."""
        return self if prior is self.prior else self._copy(statement=replace(self.statement, prior=prior))

    def insisting_on_variation(self) -> Self:
        """The model as a statement that those unknowns vary between runs which it lets vary, and no others."""
        return self._copy(statement=replace(self.statement, varying=tuple(self.choices.varying) or "off"))

    def with_library(self, library: Any) -> Self:
        """The same statements and choices with other candidate terms."""
        return self.with_statement(self.statement.with_library(library))

    def with_statement(self, statement: Statement) -> Self:
        """The same choices under another statement about the same data."""
        return self._copy(statement=statement, scales=choices.record_scales(statement))

    def with_data(self, data: Any, open_ended: bool = False) -> Self:
        """The same model of other measurements of the same states. If `open_ended`, what was "auto" is so again."""
        ours, theirs = ((*each.names, *getattr(each, "input_names", ())) for each in (self.data, data))
        if ours != theirs or type(data) is not type(self.data):
            raise DataError(f"The model is for {listed(ours)}, in that order, but the data hold {listed(theirs)}.")
        if open_ended:
            return object.__new__(type(self))._from_raw_data(replace(self.statement, data=data).checked())
        fixed, process = self.statement.process_noise, "infer" if self.process_noise else "off"
        statement = replace(
            self.statement,
            data=data,
            noise=self.noise,
            process_noise=process if isinstance(fixed, str) else fixed,
            noise_correlation="infer" if self.choices.correlated else "off",
        )
        model = object.__new__(type(self))._from_raw_data(statement.checked())
        return model.with_choices(varying=self.choices.varying) if self.choices.varying else model

    def __call__(self) -> None:
        with numpyro.validation_enabled(False):  # A trajectory that blows up is NaN, which samplers reject.
            self.space()

    @cached_property
    def priors(self) -> Priors:
        return Priors.by_default(self.statement, self.scales, self.choices, self.system)

    @cached_property
    def positions(self) -> Positions:
        return Positions.of(self.priors, self.scales)

    @cached_property
    def space(self) -> StateSpace:
        return self.refined(1)

    def refined(self, parts: int) -> StateSpace:
        """The state space, with each solver step cut into this many parts."""
        return StateSpace(self.priors.unknowns, self._likelihood(parts))

    def transition(self, stiff: bool) -> Transition:
        """How the states move from one time to the next."""
        return transition_of(self.basis, stiff)

    @property
    def observation(self) -> Observation:
        """What the columns measure."""
        readout = None if self.system is not None else self.basis.readout
        return Direct(len(self.data.names)) if readout is None else Expressions(readout)

    def measurements(self, grid: Grid) -> Measurements:
        """The readings at the nodes of the model's grid, or of a part of it."""
        angles = tuple(name in self.data.angles for name in self.data.names)
        return Measurements.of(grid, self.family, self.choices.background, self.observation, angles)

    def _likelihood(self, parts: int) -> Likelihood:
        if (system := self.system) is not None:
            target = system.target.T
            readings = Readings(target, target, np.ones(target.shape, bool), 0.0 * target, None, None, None)
            data = Measurements(readings, np.zeros(target.shape[1]), self.family, self.observation)
            return LinearSystem(data, system.design.transpose(1, 2, 0))
        grid, settled = self.grid, self.choices
        data, transition = self.measurements(grid), self.transition(settled.stiff)
        steps, parts = (settled.steps, parts) if transition.divisible else (np.ones_like(settled.steps), 1)
        plan = schedule(grid.spans, grid.run, steps, parts)
        if not (self.process_noise or settled.correlated):
            return Exact(data, plan, transition)
        pieces = transition, data.observation, data.noise, data.angles, tuple(map(bool, self.log_states))
        absent = tuple(name in self.basis.absent for name in self.basis.states)
        kinds = self.process_noise, settled.correlated
        return Filtered.of(data, plan, Filter(*pieces, len(self.data.names), *kinds, absent))

    @property
    def data(self) -> Any:
        return self.statement.data

    @property
    def basis(self) -> Any:
        return self.statement.basis

    @property
    def structure(self) -> Structure:
        return self.statement.structure

    @property
    def prior(self) -> Prior:
        return self.statement.prior

    @property
    def form(self) -> str:
        return self.statement.form

    @property
    def grid(self) -> Grid:
        return self.statement.grid

    @property
    def coefficient_prior(self) -> CoefficientPrior:
        return self.priors.coefficients

    @property
    def noise(self) -> str:
        """The name of the measurement noise."""
        return self.choices.noise

    @property
    def family(self) -> Family:
        return FAMILIES[self.noise]

    @property
    def process_noise(self) -> bool:
        """Whether the states are disturbed between measurements."""
        return self.choices.disturbed

    @property
    def log_states(self) -> np.ndarray:
        """True for the states whose noise acts on their logarithm."""
        return choices.logged_states(self.basis, self.family)

    @property
    def open_equations(self) -> np.ndarray:
        return self.statement.open_equations

    @property
    def inclusion_threshold(self) -> float | None:
        """Without a spike, a term counts as included where it supplies this share of its equation's rate."""
        return None if isinstance(self.prior, SpikeSlab) else 0.02

    def to_dict(self) -> dict[str, Any]:
        """Plain values and arrays, for storage."""
        return {
            "statement": self.statement.to_dict(),
            "scales": dict(vars(self.scales)),
            "choices": dict(vars(self.choices)),
            "priors": self.priors.to_dict(),
            "system": None if self.system is None else self.system.to_dict(),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`. The priors are the stored numbers, whatever today's defaults are."""
        from ..regression.whitened import WhitenedSystem

        model, statement = object.__new__(cls), Statement.from_dict(stored["statement"])
        model.__dict__.update(
            statement=statement,
            scales=Scales(**stored["scales"]),
            choices=Choices(**stored["choices"]),
            priors=Priors.from_dict(stored["priors"], statement),
            system=stored["system"] and WhitenedSystem.from_dict(stored["system"]),
        )
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_dict, (self.to_dict(),)

    def __repr__(self) -> str:
        return describe(self.statement, self.choices, self.priors, self.system, self.inclusion_threshold)
