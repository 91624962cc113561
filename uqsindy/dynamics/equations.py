"""One set of differential equations: to read, to export and to simulate."""

import html
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.arrays import elapsed
from ..data.runs import Data
from ..errors import ModelError
from ..library.basis import variance_name
from ..library.expressions import Expression, evaluate, name_of, rename, symbols_in
from ..library.field.library import FieldBasis
from ..library.parsing import parse
from . import notation
from .arguments import dose_table, input_signals, new_doses, on_clock, output_times, recorded_inputs, start_state
from .failures import STEPS_REMEDY, out_of_steps

if TYPE_CHECKING:
    import pandas as pd


class Equations:
    """x' = Θ(x) Ξ for one coefficient matrix Ξ; or the same for a map's next state, or for a noise law's g².

    Args:
        basis: The terms Θ. A `Basis`, or a `FieldBasis` for partial differential equations.
        xi: Ξ, as (term, equation).
        parameters: The values of the unknowns inside the terms.
        notes: Remarks that are printed below the equations.
        path: The sparse solver's path, which `plot_path` draws.
        data: What was fitted. The inputs of a single run serve as the default in `simulate`.
        variances: Whether the equations give g².
    """

    def __init__(
        self,
        basis: Any,
        xi: Any,
        parameters: Any = None,
        *,
        notes: Iterable[str] = (),
        path: Any = None,
        data: Any = None,
        variances: bool = False,
    ) -> None:
        self.basis, self.xi = basis, np.array(xi, dtype=float)
        if self.xi.shape != (shape := (len(basis.names), len(basis.states))):
            raise ModelError(f"xi has shape {self.xi.shape}, but must be (term, equation), here {shape}.")
        values = getattr(basis, "parameter_guess", ()) if parameters is None else parameters
        self.parameters = dict(zip(basis.parameters, map(float, values), strict=True))
        self.notes, self.path, self.data, self.variances = list(notes), path, data, variances

    @property
    def coefficients(self) -> "pd.DataFrame":
        """Ξ as a table of terms by equations. Absent terms are exactly 0."""
        import pandas as pd

        terms, equations = pd.Index(self.basis.names, name="term"), pd.Index(self.basis.states, name="equation")
        return pd.DataFrame(self.xi.copy(), terms, equations).drop(columns=list(self.basis.earlier))

    @property
    def _is_field(self) -> bool:
        return isinstance(self.basis, FieldBasis)

    @property
    def _physical(self) -> tuple[str, ...]:
        """The states whose equation is shown."""
        states = getattr(self.basis, "physical", self.basis.states)
        kicked = self.basis.allowed.any(axis=0) | (not self.variances)
        return tuple(
            state for state, shown in zip(states, kicked, strict=False) if shown and state not in self.basis.earlier
        )

    def simulate(
        self,
        t: Any,
        x0: Any = None,
        inputs: Mapping[str, Any] | None = None,
        doses: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> np.ndarray:
        """The solution at the times `t`, as (time, state), starting from `x0` at `t[0]`.

        If it blows up there is a warning, and the values are NaN from there on.

        Args:
            t: The times, on the data's clock, or dates if the data had dates. For a map they are whole steps apart.
            x0: A value for each state, in order or by name. Fields may leave it out, to start from the data.
            inputs: Maps each input to a constant, to samples at `t`, to a pair (times, values) or to a
                function of time. Between samples it follows the rule of the fitted data.
            doses: Maps a state to a list of (time, amount). There are none by default.
            **options: `rtol`, the relative error allowed in a step; for fields, their solver's options.
        """
        if self.variances:
            raise ModelError("These equations give g², the size of the kicks. Simulate with posterior.predict.")
        if self._is_field:
            from .field.simulate import simulate_equations

            if doses:
                raise ModelError("A field takes no doses. Leave doses= out, or give a source as an input field.")
            return simulate_equations(self.basis, self.xi, t, x0, inputs, field=self.data, **options)
        origin, between = getattr(self.data, "time_origin", None), getattr(self.data, "between", {})
        t, start = output_times(elapsed(t, origin, "t").reshape(np.shape(t))), start_state(self.basis, x0)
        given = self._fitted_inputs() if inputs is None else on_clock(inputs, origin)
        schedule = dose_table(self.basis, new_doses(doses, self.data, t.min()))

        from .ode.cells import Forcing
        from .ode.simulate import simulate

        settings: dict[str, Any] = {"rtol": 1e-9, "max_steps": 5_000_000} | options
        inner, forcing = list(self.parameters.values()), Forcing(input_signals(self.basis, given, t, between), schedule)
        path = simulate(self.basis, self.xi[None], start, t, parameters=inner, forcing=forcing, **settings)[0]
        path = path[:, : len(self.basis.physical)]
        if (lost := t[np.isnan(path).any(axis=1)]).size:
            message = f"The solution blows up or is undefined by t = {lost[0]:g}, and is NaN from there."
            if out_of_steps(path).any():
                message = (
                    f"The solver ran out of steps before t = {lost[0]:g}, and gives NaN from there. {STEPS_REMEDY}."
                )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return path

    def _fitted_inputs(self) -> dict[str, Any]:
        if not isinstance(self.data, Data) or len(self.data.runs) > 1:
            return {}
        return recorded_inputs(self.data, self.data.runs[0])

    def to_sympy(self) -> dict[str, Any]:
        """Each equation's right-hand side as a SymPy expression in plain symbols."""
        import sympy

        sums = self._present(self._sympy_terms())
        return {state: sympy.Add(*(value * term for value, term in sums[state])) for state in self._physical}

    def to_latex(self, digits: int = 4) -> str:
        """The equations as an `aligned` environment, for use in math mode."""
        left = r"\partial_t {}" if self._is_field else r"\frac{{d {}}}{{dt}}"
        left = "g^2_{{{}}}" if self.variances else "{}[k+1]" if self.basis.step else left
        past = {state: (state, 0) for state in (*self.basis.states, *self.basis.inputs)} | self.basis.earlier
        timed = {name: notation.at_step(*past[name]) for name in past if self.basis.step}
        lines = [
            f"{left.format(notation.symbol_as_latex(state))} &= {notation.sum_as_latex(terms, digits, timed)}"
            for state, terms in self._present(self._sympy_terms()).items()
            if state in self._physical
        ]
        for column, measured in self._observed_in_sympy().items():
            lines.append(f"{notation.symbol_as_latex(column)} &= {notation.as_latex(measured, digits)}")
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def lines(self, digits: int = 4) -> list[str]:
        """One line of text for each equation, each observed column and each inner parameter."""
        sums = self._present(self.basis.names)
        observed = getattr(self.basis, "observed", {})
        trees = [*(parse(name) for terms in sums.values() for _, name in terms), *observed.values()]
        used = {symbol for tree in trees for symbol in symbols_in(tree)}
        sides = {state: notation.sum_as_text(terms, digits) for state, terms in sums.items()}
        windows = getattr(self.basis, "windows", ())
        integrals = {w.states[0]: f"integral({sides[w.states[0]]}, {notation.number(w.width)})" for w in windows}
        equations = [f"{self._left_side(state)} = {sides[state]}" for state in self._physical]
        equations += [f"{column} = {name_of(rename(tree, integrals))}" for column, tree in observed.items()]
        inner = {name: value for name, value in self.parameters.items() if name in used}
        return equations + [f"{name} = {notation.number(value, digits)}" for name, value in inner.items()]

    def _left_side(self, state: str) -> str:
        return variance_name(state) if self.variances else state + self.basis.mark

    def plot_path(self, *, axes: Any = None) -> Any:
        """Draw how the sparse solver's answer changes with its penalty."""
        if self.path is None:
            raise ModelError("These equations have no solver path. Those returned by sindy(...) have one.")
        return self.path.plot(axes)

    def _present(self, terms: Any) -> dict[str, list[tuple[float, Any]]]:
        return {
            state: [(float(value), term) for value, term in zip(column, terms, strict=True) if value != 0]
            for state, column in zip(self.basis.states, self.xi.T, strict=True)
        }

    def _sympy_terms(self) -> list[Any]:
        return [self._in_sympy(parse(name)) for name in self.basis.names]

    def _in_sympy(self, tree: Expression) -> Any:
        import sympy

        symbols = {name: sympy.Symbol(name) for name in symbols_in(tree) if name != "pi"}
        values = symbols | {name: sympy.Float(value) for name, value in self.parameters.items()}
        return sympy.S.One * evaluate(tree, sympy, values)

    def _observed_in_sympy(self) -> dict[str, Any]:
        import sympy

        sums, t = self._present(self._sympy_terms()), sympy.Symbol("t")
        integrals = {
            sympy.Symbol(state): sympy.Integral(sum(value * term for value, term in sums[state]), (t, t - width, t))
            for _, width, (state, *_) in getattr(self.basis, "windows", ())
        }
        observed = getattr(self.basis, "observed", {})
        return {column: self._in_sympy(tree).xreplace(integrals) for column, tree in observed.items()}

    def __repr__(self) -> str:
        return "\n".join([*self.lines(), *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        equations = html.escape("\n".join(self.lines()))
        return f'<div class="tex2jax_ignore mathjax_ignore"><pre>{equations}</pre>{notes}</div>'
