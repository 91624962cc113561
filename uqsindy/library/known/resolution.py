"""From a library and what is known to the model's states, terms and free parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from ...data.names import as_list, identifier, listed, position
from ...data.runs import Run
from ...errors import ModelError
from ..basis import Basis, basis_of, equation_index, libraries_by_equation, scope_of
from ..expressions import Expression, Symbol, name_of, operations_in, substitute, symbols_in
from ..libraries import Library, Polynomial, Scope, Terms, merged_parameters
from ..parsing import parse
from .linear import TermIndex
from .positivity import kept_positive, with_absences
from .statements import Known
from .structure import Structure, checked, structure
from .unknowns import check_spelling, inner_unknowns, with_stated_priors
from .windows import accumulate

DEFAULT_LIBRARY = Polynomial(2)


@dataclass(frozen=True, eq=False)
class _Listed(Library):
    """Terms that are already concrete."""

    listed: Sequence[Expression]
    priors: Mapping[str, Any]

    def terms(self, scope: Scope) -> list[Expression]:
        return list(self.listed)

    def inner_parameters(self) -> dict[str, dict[str, Any]]:
        return dict(self.priors)


def resolve_known(
    library: Any,
    columns: Sequence[str],
    inputs: Sequence[str] = (),
    known: Known | None = None,
    *,
    time_order: int = 1,
    hidden: Sequence[str] = (),
    runs: Sequence[Run] = (),
    step: float = 0.0,
) -> tuple[Basis, Structure]:
    """The basis and the structure for data with these columns and inputs.

    With no library, the equations that `known` leaves open get `Polynomial(2)`. `runs` are the data's own. Their
    times settle the windows of integrals, and their zeros which states they lack. A `step` makes a map.
    """
    known = checked(known)
    observed = {
        columns[position(name, columns, "column", ModelError)]: parse(text)
        for name, text in (known.observed or {}).items()
    }
    observed = {name: expression for name, expression in observed.items() if expression != Symbol(name)}
    scope, rates = _scope(columns, inputs, known, observed, time_order, hidden, step)
    observed, windows, integrands = accumulate(observed, {name: _times(runs, columns.index(name)) for name in observed})
    if step and (windows or known.conserved):
        raise ModelError(
            "A map takes no integral and no conserved total. Give a sum a state of its own, or leave it out."
        )
    equations = _equations(known, scope, rates, observed) | integrands
    libraries = _libraries(library, scope, rates, equations)

    priors = merged_parameters(list(libraries.values()))
    candidates = {each: each.terms(scope) for each in dict.fromkeys(libraries.values())}
    scope = replace(scope, states=(*scope.states, *integrands), hidden=(*scope.hidden, *integrands))
    _check_observed(observed, scope)
    variables = (*scope.symbols, *priors, "pi")
    check_spelling([*equations.values(), *observed.values()], variables, known)
    inner = inner_unknowns(equations.values(), observed.values(), variables)
    priors, known = with_stated_priors(priors | inner, known)

    # Equations that share a library share one object, so that its terms are checked once.
    concrete = {each: _Listed(terms, priors) for each, terms in candidates.items()}
    by_equation: dict[str, Library] = {state: concrete[each] for state, each in libraries.items()}
    offered = [name_of(term) for terms in candidates.values() for term in terms] if equations else []
    index = TermIndex(offered, (*scope.symbols, *priors))
    for state, equation in equations.items():
        own = _Listed(index.absorb(equation, () if known.conserved else inner), priors)
        by_equation[state] = by_equation[state] + own if state in by_equation else own

    positive = [
        scope.states[position(name, scope.states, "state", ModelError)] for name in as_list(known.positive or ())
    ]
    basis = basis_of(by_equation, scope, rates, step)
    basis = replace(basis, columns=tuple(columns), observed=observed, windows=windows, positive=tuple(positive))
    texts = {state: name_of(equation) for state, equation in equations.items()}
    starts = {**(known.x0 or {}), **dict.fromkeys(integrands, 0)}
    basis, free = with_absences(basis, structure(basis, replace(known, equations=texts, x0=starts)), runs)
    return basis, kept_positive(basis, free)


def _scope(
    columns: Sequence[str],
    inputs: Sequence[str],
    known: Known,
    observed: Mapping[str, Expression],
    time_order: int,
    hidden: Sequence[str],
    step: float,
) -> tuple[Scope, dict[str, str]]:
    """The states: the direct columns, their rates, and then those that are named as hidden or have an equation."""
    direct = [name for name in columns if name not in observed]
    if time_order != 1 and not direct:
        asked = f"lags={time_order}" if step else "time_order=2"
        raise ModelError(f"{asked} is about directly measured states, and there is none. State first-order equations.")
    hidden = as_list(hidden or ())
    states = scope_of(direct, inputs, time_order, hidden, step)[0].states
    spellings = [(identifier(name), identifier(name, keep_units=True)) for name in known.equations or {}]
    hidden += [plain for plain, full in spellings if plain not in states and full not in states]
    scope, rates = scope_of(direct, inputs, time_order, hidden, step)
    if clash := [name for name in observed if name in scope.states]:
        raise ModelError(
            f"The column {clash[0]!r} measures an expression, so it cannot be a state too. Give the state another name."
        )
    if not scope.states:
        raise ModelError(
            "Every column is observed, and there is no state. Give states equations, or name them in hidden=."
        )
    return scope, rates


def _times(runs: Sequence[Run], column: int) -> list[np.ndarray]:
    return [np.unique(run.t[~np.isnan(run.x[:, column])]) for run in runs]


def _equations(
    known: Known, scope: Scope, rates: Mapping[str, str], observed: Mapping[str, Expression]
) -> dict[str, Expression]:
    """The stated equations by state. The name of an observed column stands for what it measures."""
    measured: dict[Expression, Expression] = {Symbol(name): expression for name, expression in observed.items()}
    equations = {}
    for name, given in (known.equations or {}).items():
        if isinstance(given, Mapping):
            given = " + ".join(f"({value})*({term})" for term, value in given.items())
        equation = substitute(parse(str(given) if isinstance(given, Real) else given), measured)
        equations[scope.driven[equation_index(name, scope.driven, rates)]] = parse(name_of(equation))
    if len(equations) < len(known.equations or {}):
        raise ModelError(f"Two of {listed(known.equations or {})} name the same equation. State it once.")
    return equations


def _libraries(
    library: Any, scope: Scope, rates: Mapping[str, str], equations: Mapping[str, Expression]
) -> dict[str, Library]:
    if library is None:
        default, nothing = DEFAULT_LIBRARY, Terms([])
        library = {state: nothing if state in equations else default for state in scope.driven if state not in rates}
    return libraries_by_equation(library, scope.driven, rates, list(equations))


def _check_observed(observed: Mapping[str, Expression], scope: Scope) -> None:
    for column, expression in observed.items():
        names = set(symbols_in(expression))
        if not names & set(scope.states):
            raise ModelError(
                f"{column!r} is said to measure {name_of(expression)!r}, which holds no state. The states are: "
                f"{listed(scope.states)}. Give a new state an equation, or name it in hidden=."
            )
        if others := names & set(observed):
            raise ModelError(f"What {column!r} measures holds the column {min(others)!r}. Write it in the states.")
        for delay in operations_in([expression], "delay"):
            raise ModelError(f"{name_of(delay)!r} may stand in an equation, but not in what {column!r} measures.")
