"""What the user already knows about the equations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from ...errors import ModelError

_EXAMPLES = {
    "equations": '{"I": "beta*S*I - gamma*I"}',
    "observed": '{"conc": "body/V"}',
    "fixed": '{"v": {"x": -4.0}}',
    "signs": '{"m": {"m": "-"}}',
    "priors": '{"v": {"x": Normal(-4, 1)}}',
    "shared": '{"beta": {"S": "-S*I", "I": "S*I"}}',
    "x0": '{"S": 762}',
}


@dataclass(frozen=True, kw_only=True, repr=False)
class Known:
    """Facts that every draw obeys, all given by name.

    Args:
        equations: Whole equations, as `{"I": "beta*S*I - gamma*I"}`. Any expression will do, and no library
            is needed. Names that are not variables are unknowns to infer, the same wherever they appear. A
            state with an equation and no column is hidden.
        observed: What a column measures if that is not a state, as `{"conc": "body/V"}`.
            `integral(f, width)` is f integrated over the `width` before each time; the default width is the
            column's usual spacing, and `x0` holds where the first window opens.
        positive: The states that are never negative, and that stay at zero if nothing feeds them.
        fixed: Values of single terms, as `{"v": {"x": -4.0}}`, which leaves the rest of the equation
            open; or a whole equation with nothing to infer, as `{"x": "v"}`.
        required: Terms that are surely present, as `{"v": ["x"]}`.
        banned: Terms that are surely absent, in the same way.
        signs: "+" or "-" for a coefficient where it is present, as `{"m": {"m": "-"}}`.
        priors: A NumPyro distribution for a coefficient, as `{"v": {"x": Normal(-4, 1)}}`. Such a term is
            always present.
        shared: Named coefficients and where each acts, as `{"beta": {"S": "-S*I", "I": "S*I"}}`. Each is
            present or absent as one, and other terms may still enter those equations.
        conserved: Linear totals that never change, as `"S + I + R"` or a list of such.
        x0: Starting values, as `{"S": 762}`: one number, or a list with one for each run, in which `None`
            leaves that run's start unknown.

    In `required`, `banned`, `signs` and `priors` the equation may be left out, as in `banned=["1"]` or
    `signs={"beta": "+"}`. The name is then a named unknown, or a term in every equation. The terms that
    these and `fixed` mention must be in the library.
    """

    equations: Mapping[str, str] | None = None
    observed: Mapping[str, str] | None = None
    positive: str | Sequence[str] | None = None
    fixed: Mapping[str, Any] | None = None
    required: Mapping[str, Any] | Sequence[str] | None = None
    banned: Mapping[str, Any] | Sequence[str] | None = None
    signs: Mapping[str, Any] | None = None
    priors: Mapping[str, Any] | None = None
    shared: Mapping[str, Mapping[str, Any]] | None = None
    conserved: str | Mapping[str, float] | Sequence[str | Mapping[str, float]] | None = None
    x0: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        for argument, example in _EXAMPLES.items():
            value = getattr(self, argument)
            nested = value.values() if argument == "shared" and isinstance(value, Mapping) else ()
            if not isinstance(value, Mapping | None) or not all(isinstance(each, Mapping) for each in nested):
                raise ModelError(f"Known needs a mapping such as {argument}={example}, not {value!r}.")

    def __repr__(self) -> str:
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        return f"Known({', '.join(f'{name}={value!r}' for name, value in given.items() if value)})"
