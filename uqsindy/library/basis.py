"""A library resolved against the names of one data set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..data.names import as_list, identifier, listed, position
from ..errors import ModelError
from . import distributions, expressions
from .domains import finite_everywhere
from .expressions import Expression, Number, Operation, Symbol, name_of, normal_form, operations_in, symbols_in
from .libraries import Library, Scope, Terms, check_size, merged_parameters
from .parsing import parse


@dataclass(frozen=True)
class Evaluator:
    """Computes the terms. It knows variables by position alone, so equal structures share compiled code.

    Each of the `delays` is an input's position and its lag. The delayed values follow the inputs in `u`.
    """

    terms: tuple[Expression, ...]
    delays: tuple[tuple[int, Expression], ...] = ()

    def lags(self, xp: Any, p: Any) -> list[Any]:
        """The length of each delay."""
        return [expressions.evaluate(lag, xp, _by_slot(None, None, p)) for _, lag in self.delays]

    def __call__(self, xp: Any, x: Any, u: Any, t: Any, p: Any) -> list[Any]:
        """Each term's value under numpy, jax.numpy or sympy, from states, inputs, time and parameters."""
        values = {"t": t} | _by_slot(x, u, p)
        results = [expressions.evaluate(term, xp, values) for term in self.terms]
        return [float(result) if isinstance(result, int) else result for result in results]


def _by_slot(x: Any, u: Any, p: Any) -> dict[str, Any]:
    groups = {"x": x, "u": u, "p": p}
    return {f"{kind}{i}": group[i] for kind, group in groups.items() if group is not None for i in range(len(group))}


class Window(NamedTuple):
    """An integral that a column measures over the `width` before each time.

    The hidden `states` accumulate it, one for each window that is open. The first holds the oldest.
    """

    column: str
    width: float
    states: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Basis:
    """The candidate terms of a model, and the equations that each may enter.

    Attributes:
        states: The directly measured states, then their `rates` or `earlier` values, then the hidden ones.
            Each has one equation, which is named after it. That of an earlier value is empty.
        inputs: The known forcings.
        terms: The terms as expression trees.
        allowed: (term, equation), true where a term is a candidate.
        encoded_priors: The prior of each inner parameter, as `distributions.encode` gives it.
        time_order: 2 if the measured states obey second-order equations. For a map, its lags.
        hidden: The states that no column measures directly. Those of the `windows` come last.
        columns: The data's columns. Each is a state, or is `observed`.
        observed: What each column that is not a state measures.
        windows: The integrals in those expressions.
        positive: The states that are never negative.
        absent: Those of them that some runs lack altogether.
        sizes: The rough size of each hidden state that a stated equation, an observation or a dose tells of.
        step: The time that a map takes for one step, and 0 for differential equations.
        grown: The prior probability of each term that the data added to the default library, by name.
        noise_terms: How many of the last terms are those of g², the variance rate of the process noise.
    """

    states: tuple[str, ...]
    inputs: tuple[str, ...]
    terms: tuple[Expression, ...]
    allowed: np.ndarray
    encoded_priors: Mapping[str, Mapping[str, Any]]
    time_order: int = 1
    hidden: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    observed: Mapping[str, Expression] = field(default_factory=dict)
    windows: tuple[Window, ...] = ()
    positive: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()
    sizes: Mapping[str, float] = field(default_factory=dict)
    step: float = 0.0
    noise_terms: int = 0
    grown: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", self.columns or self.direct)

    @property
    def direct(self) -> tuple[str, ...]:
        """The states that a column measures directly."""
        return self.states[: (len(self.states) - len(self.hidden)) // self.time_order]

    @property
    def accumulators(self) -> tuple[str, ...]:
        """The states that only hold an integral."""
        return tuple(state for window in self.windows for state in window.states)

    @property
    def physical(self) -> tuple[str, ...]:
        """The other states."""
        return self.states[: len(self.states) - len(self.accumulators)]

    @property
    def shown(self) -> tuple[str, ...]:
        """What a forecast shows: the columns, and then the other states."""
        return (*self.columns, *self.physical[len(self.direct) + len(self.earlier) :])

    @property
    def mark(self) -> str:
        """What follows a state's name on the left of its equation."""
        return "[k+1]" if self.step else "'"

    @property
    def earlier(self) -> dict[str, tuple[str, int]]:
        """For a map, the measured state that each added one recalls, and from how many steps back."""
        return lagged_names(self.direct, self.time_order) if self.step else {}

    @cached_property
    def drift_basis(self) -> "Basis":
        """The basis without the terms of g²."""
        return self._part(slice(-self.noise_terms)) if self.noise_terms else self

    @cached_property
    def noise_basis(self) -> "Basis":
        """A basis of the terms of g² alone."""
        return self._part(slice(len(self.terms) - self.noise_terms, None))

    def _part(self, rows: slice) -> "Basis":
        return replace(self, terms=self.terms[rows], allowed=self.allowed[rows], noise_terms=0)

    @cached_property
    def under_roots(self) -> frozenset[str]:
        """The names whose root or fractional power some term takes."""
        return frozenset(name for term in self.terms for name in expressions.under_roots(term))

    @cached_property
    def delays(self) -> tuple[Operation, ...]:
        """The delayed inputs that the terms use."""
        return operations_in(self.terms, "delay")

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Each term as a Python expression. Those of g² stand inside g2(...)."""
        if self.noise_terms:
            return (*self.drift_basis.names, *map(variance_name, self.noise_basis.names))
        return tuple(map(name_of, self.terms))

    @property
    def rates(self) -> dict[str, str]:
        """For a second-order system, the state that is each measured state's rate."""
        count = (len(self.states) - len(self.hidden)) // 2 if self.time_order == 2 and not self.step else 0
        return dict(zip(self.states[:count], self.states[count : 2 * count], strict=True))

    @cached_property
    def degrees(self) -> np.ndarray:
        """Each term's degree. A function such as sin(x) counts one."""
        return np.array([expressions.degree(term, (*self.states, *self.inputs, "t")) for term in self.terms])

    @cached_property
    def powers(self) -> tuple[tuple[int, ...] | None, ...]:
        """For each term, the power of every state if it is a plain monomial of the states, else None."""
        return tuple(expressions.monomial_powers(term, self.states) for term in self.terms)

    @cached_property
    def uses_time(self) -> bool:
        """Whether the time appears in any term."""
        return any("t" in symbols_in(term) for term in self.evaluator.terms)

    @cached_property
    def is_affine(self) -> bool:
        """Whether the equations are x' = A x + b with constant A and b, which can be solved exactly."""
        constants, linear = {*self.parameters, "pi"}, [[(Symbol(name), 1)] for name in self.states]
        factors = (expressions.factors_of(term) for term in self.terms)
        varying = ([pair for pair in each if not constants.issuperset(symbols_in(pair[0]))] for each in factors)
        return not self.noise_terms and all(not each or each in linear for each in varying)

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the unknowns inside the terms."""
        return tuple(self.encoded_priors)

    @cached_property
    def parameter_guess(self) -> np.ndarray:
        """The prior median of each inner parameter."""
        return np.array([distributions.median(prior) for prior in self.encoded_priors.values()], dtype=float)

    @cached_property
    def evaluator(self) -> Evaluator:
        """The terms, but for those of g², as a hashable function."""
        if self.noise_terms:
            return self.drift_basis.evaluator
        delays = [(self.inputs.index(name_of(u)), lag) for u, lag in (delay.arguments for delay in self.delays)]
        return Evaluator(tuple(map(self._in_slots, self.terms)), tuple((i, self._in_slots(lag)) for i, lag in delays))

    @cached_property
    def readout(self) -> Evaluator | None:
        """Every column as a function of (x, u, t, p), or None if each column is a state."""
        columns = (self.observed.get(name, Symbol(name)) for name in self.columns)
        return Evaluator(tuple(map(self._in_slots, columns))) if self.observed else None

    @cached_property
    def _slots(self) -> dict[Expression, Expression]:
        x, u, p = ([*map(Symbol, names)] for names in (self.states, self.inputs, self.parameters))
        return {node: Symbol(slot) for slot, node in _by_slot(x, [*u, *self.delays], p).items()}

    def _in_slots(self, term: Expression) -> Expression:
        term = finite_everywhere(term) if name_of(term) in self.grown else term
        # A solver's step may take a state that empties a little below zero, where its root is undefined.
        floored = [Symbol(name) for name in expressions.under_roots(term) if name in self.positive]
        floors = {state: Operation("max", (self._slots[state], Number(0))) for state in floored}
        return expressions.substitute(term, self._slots | floors)

    def involving(self, state: str) -> tuple[np.ndarray, "Basis"]:
        """The positions of the terms that depend on a state, and a basis of those terms alone."""
        columns = np.flatnonzero([state in symbols_in(term) for term in self.terms])
        terms, allowed = tuple(self.terms[i] for i in columns), self.allowed[columns]
        # A plain Basis, since a subclass's own evaluator would still compute every term.
        plain = Basis(**{each.name: getattr(self, each.name) for each in fields(Basis)})
        return columns, replace(plain, terms=terms, allowed=allowed, noise_terms=0)

    def design(self, x: Any, u: Any = None, t: Any = None, p: Any = None) -> np.ndarray:
        """The terms (..., term) at states (..., state), inputs (..., input), times and parameters.

        `p` defaults to `parameter_guess`. A term is NaN or infinite where it is undefined. If `u` lacks the
        delayed inputs, the present ones stand in for them. The terms of g² are 0, since they move nothing.
        """
        if self.noise_terms:
            design = self.drift_basis.design(x, u, t, p)
            return np.concatenate([design, np.zeros((*design.shape[:-1], self.noise_terms))], axis=-1)
        if self.delays and np.shape(u)[-1:] == (len(self.inputs),):
            u = np.asarray(u)[..., [*range(len(self.inputs)), *(source for source, _ in self.evaluator.delays)]]
        return self._evaluated(self.evaluator, x, u, t, p)

    def variance(self, x: Any, u: Any, t: Any, p: Any, xi: np.ndarray) -> np.ndarray:
        """g² (..., state) for Ξ (..., term, equation). It is 0 wherever its terms sum to less."""
        if not self.noise_terms:
            return np.zeros(np.shape(x))
        terms = np.nan_to_num(self.noise_basis.design(x, u, t, p))
        return np.maximum((terms[..., None] * xi[..., -self.noise_terms :, :]).sum(axis=-2), 0)

    def read(self, x: Any, u: Any = None, t: Any = None, p: Any = None) -> np.ndarray:
        """The columns (..., column) without noise, for the same arguments as `design`."""
        if self.readout is None:
            return np.asarray(x, dtype=float)[..., : len(self.columns)]
        return self._evaluated(self.readout, x, u, t, p)

    def _evaluated(self, evaluator: Evaluator, x: Any, u: Any, t: Any, p: Any) -> np.ndarray:
        if (u is None and self.inputs) or (t is None and self.uses_time):
            raise ModelError("These terms depend on inputs or on the time. Pass u and t as well as x.")
        x, u, p = (
            np.moveaxis(np.asarray(group, dtype=float), -1, 0)
            for group in (x, () if u is None else u, self.parameter_guess if p is None else p)
        )
        with np.errstate(all="ignore"):
            columns = evaluator(np, x, u, np.asarray(t, dtype=float), p)
        return np.stack(np.broadcast_arrays(x[0], *columns)[1:], axis=-1)

    def to_dict(self) -> dict[str, Any]:
        """Plain values and arrays, for storage."""
        return {
            "states": list(self.states),
            "inputs": list(self.inputs),
            "names": [*self.drift_basis.names, *self.noise_basis.names] if self.noise_terms else list(self.names),
            "allowed": self.allowed,
            "parameters": [{"name": name, "prior": dict(prior)} for name, prior in self.encoded_priors.items()],
            "time_order": self.time_order,
            "hidden": list(self.hidden),
            "columns": list(self.columns),
            "observed": {column: name_of(expression) for column, expression in self.observed.items()},
            "windows": [window._asdict() | {"states": list(window.states)} for window in self.windows],
            "positive": list(self.positive),
            "absent": list(self.absent),
            "grown": dict(self.grown),
            "sizes": dict(self.sizes),
            "step": self.step,
            "noise_terms": self.noise_terms,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Basis":
        """The inverse of `to_dict`."""
        return cls(
            states=tuple(stored["states"]),
            inputs=tuple(stored["inputs"]),
            terms=tuple(map(parse, stored["names"])),
            allowed=np.asarray(stored["allowed"], dtype=bool),
            encoded_priors={entry["name"]: entry["prior"] for entry in stored["parameters"]},
            time_order=int(stored["time_order"]),
            hidden=tuple(stored["hidden"]),
            columns=tuple(stored.get("columns", ())),
            observed={column: parse(text) for column, text in stored.get("observed", {}).items()},
            windows=tuple(
                Window(w["column"], float(w["width"]), tuple(w["states"])) for w in stored.get("windows", ())
            ),
            positive=tuple(stored.get("positive", ())),
            absent=tuple(stored.get("absent", ())),
            grown=dict(stored.get("grown", {})),
            sizes=dict(stored.get("sizes", {})),
            step=float(stored.get("step", 0.0)),
            noise_terms=int(stored.get("noise_terms", 0)),
        )


def variance_name(name: str) -> str:
    """How g² of a state, or one of its terms, is labelled."""
    return f"g2({name})"


def lagged_names(states: Sequence[str], lags: int) -> dict[str, tuple[str, int]]:
    """The names of a map's earlier states, each with its state and its lag."""
    return {f"{state}_lag{lag}": (state, lag) for lag in range(1, lags) for state in states}


def resolve(
    library: Any,
    states: Sequence[str],
    inputs: Sequence[str] = (),
    *,
    time_order: int = 1,
    hidden: Sequence[str] = (),
    step: float = 0.0,
) -> Basis:
    """Make a library, or a dict of libraries by equation, concrete for these states and inputs.

    With a `step` the equations are a map, and `time_order` counts its lags.
    """
    scope, rates = scope_of(states, inputs, time_order, hidden, step)
    return basis_of(libraries_by_equation(library, scope.driven, rates), scope, rates, step)


def scope_of(
    states: Sequence[str], inputs: Sequence[str], time_order: int, hidden: Sequence[str], step: float = 0.0
) -> tuple[Scope, dict[str, str]]:
    """The names that terms may use, and the rate of each measured state if the equations are of second order."""
    hidden = tuple(map(identifier, as_list(hidden or ())))
    if step:
        earlier = tuple(lagged_names(states, time_order))
        return Scope((*states, *earlier, *hidden), tuple(inputs), hidden=hidden, earlier=earlier), {}
    if time_order not in (1, 2):
        raise ModelError(f"time_order must be 1 or 2, not {time_order!r}. For a higher order add hidden states.")
    rates = {name: f"{name}_t" for name in states} if time_order == 2 else {}
    return Scope((*states, *rates.values(), *hidden), tuple(inputs), rates=tuple(rates.values()), hidden=hidden), rates


def basis_of(libraries: Mapping[str, Library], scope: Scope, rates: Mapping[str, str], step: float = 0.0) -> Basis:
    """The basis in which each equation has its own library."""
    parameters = merged_parameters(list(libraries.values()))
    names = [*scope.states, *scope.inputs, *parameters]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise ModelError(
            f"{listed(sorted(repeated))} names more than one state, rate, input or parameter. "
            "Rename one, or leave the measured column out."
        )
    given = {name: Terms(rate) for name, rate in rates.items()} | dict.fromkeys(scope.earlier, Terms([]))
    terms, allowed = collect({**libraries, **given}, scope)
    order = 1 + len(given) // max(len(scope.states) - len(scope.hidden) - len(given), 1)
    return Basis(scope.states, scope.inputs, terms, allowed, parameters, order, scope.hidden, step=step)


def equation_index(name: str, states: Sequence[str], rates: Mapping[str, str]) -> int:
    """The equation that a user means. In a second-order system x' = x_t is given, so "x" means x''."""
    state = states[position(name, states, "equation", ModelError)]
    return states.index(rates.get(state, state))


def libraries_by_equation(
    library: Any, states: Sequence[str], rates: Mapping[str, str], stated: Sequence[str] = ()
) -> dict[str, Library]:
    """The library of each equation that is to be found. Those that are `stated` need none."""
    sought = [state for state in states if state not in rates]
    if not isinstance(library, Mapping):
        return dict.fromkeys(sought, _as_library(library))
    given = {states[equation_index(name, states, rates)]: _as_library(each) for name, each in library.items()}
    if len(given) < len(library):
        raise ModelError(f"Two of {listed(library)} name the same equation. Keep one library for each.")
    if missing := [state for state in sought if state not in (*given, *stated)]:
        raise ModelError(f"There is no library for the equation {listed(missing)}. Give each equation one.")
    return {state: given.get(state, Terms([])) for state in sought}


def _as_library(library: Any) -> Library:
    if isinstance(library, str | list | tuple):
        return Terms(library)
    if not isinstance(library, Library):
        raise ModelError(
            f'{library!r} is not a library. Use Polynomial(2), Fourier(1), Terms(["x*y"]), a sum or product '
            "of these, or a dict with one for each equation."
        )
    return library


def collect(libraries: Mapping[str, Library], scope: Scope) -> tuple[tuple[Expression, ...], np.ndarray]:
    """The distinct terms of all equations, and (term, equation) where each is a candidate."""
    valid = (*scope.symbols, *merged_parameters(list(libraries.values())))
    distinct = {library: _distinct(library.terms(scope), valid) for library in dict.fromkeys(libraries.values())}
    terms: dict[tuple[float, str], Expression] = {}
    for own in distinct.values():
        terms |= {form: term for form, term in own.items() if form not in terms}
    if not terms:
        raise ModelError("The library has no terms. Add at least one.")
    check_size(len(terms), len(scope.states))
    _check_operations(list(terms.values()), scope)
    allowed = [[form in distinct[libraries[state]] for state in scope.states] for form in terms]
    return tuple(terms.values()), np.array(allowed)


def _check_operations(terms: list[Expression], scope: Scope) -> None:
    for integral in operations_in(terms, "integral"):
        raise ModelError(
            f"{name_of(integral)!r} cannot stand in an equation. Put it in Known(observed=...), or give the "
            "integral a hidden state of its own."
        )
    for delay in operations_in(terms, "delay"):
        signal, lag = delay.arguments
        if name_of(signal) not in scope.inputs:
            raise ModelError(
                f"{name_of(delay)!r} is neither a known function nor a delayed input. Only inputs can be delayed, "
                f"and those are: {listed(scope.inputs)}."
            )
        if set(symbols_in(lag)) & set(scope.symbols) or normal_form(lag)[0] < 0:
            raise ModelError(
                f"The delay in {name_of(delay)!r} must be a positive number or an unknown, as in u(t - d)."
            )


def _distinct(terms: list[Expression], valid: Sequence[str]) -> dict[tuple[float, str], Expression]:
    """The first of each set of terms that are multiples of one another, by its normal form."""
    first: dict[str, tuple[float, Expression]] = {}
    for term in terms:
        if unknown := [name for name in symbols_in(term) if name not in (*valid, "pi")]:
            raise ModelError(
                f"The term {name_of(term)!r} uses the unknown name {unknown[0]!r}. The valid names are: "
                f"{listed(valid)}. To infer it, pass Terms(..., parameters={{{unknown[0]!r}: (low, high)}})."
            )
        multiplier, key = normal_form(term)
        if multiplier == 0:
            raise ModelError(f"The term {name_of(term)!r} is always zero. Remove it.")
        first.setdefault(key, (multiplier, term))
    return {(multiplier, key): term for key, (multiplier, term) in first.items()}
