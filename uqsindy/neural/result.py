"""The result of `fit_neural`: the gates, the library's terms, and the shape of what is missing."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ..data.names import listed
from ..errors import DataError, ModelError
from ..results import storage
from ..results.display.printout import DIAGNOSTICS, IF_PRESENT, PROB, verdict_section
from ..results.display.sections import Probability, Row, Section, as_html, as_text, estimate
from ..results.draws import thin
from ..results.forecasts.bands import central_interval
from ..results.forecasts.forecast import Forecast
from ..results.posterior import Posterior, restored

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PARTS = ("g", "library", "total")
DRAWS = 1000
_UNDECIDED = (0.35, 0.9)
_POINTS_SHOWN = 200
_ALONE = "library_alone"  # The group of a saved file that holds the fit without g.


class Gates(NamedTuple):
    """By equation, each gate's probability and what an open one reads; and the visited points and their times."""

    chances: dict[int, float]
    reads: dict[int, tuple[int, ...]]
    variables: np.ndarray
    times: np.ndarray


class NeuralFit:
    """x' = Θ(x) Ξ + g(x). `fit_neural` makes one; print it first.

    Terms, bands and forecasts hold for the gates that `gates` marks as open. Elsewhere g is exactly zero.

    Attributes:
        library_alone: The `Posterior` without g, for comparison.
        states: The states and inputs that the fit visited, as a table. g is known only near them.
        idata: The draws. In `xi`, the terms after the library's are the network's units.
        reliable: False if the answer failed one of its checks.
        notes: What the checks found, each with a next step.
    """

    def __init__(self, posterior: Posterior, library_alone: Posterior, found: Gates) -> None:
        basis = library_alone.model.basis
        self.library_alone, self.idata, self.reliable = library_alone, posterior.idata, posterior.reliable
        self.states = pd.DataFrame(found.variables, columns=[*basis.states, *basis.inputs])
        self._posterior, self._basis, self._found = posterior, basis, found
        self._times, self._open, self._chances = found.times, found.reads, found.chances
        self.notes = [*posterior.notes, *self._doubts()]

    def _doubts(self) -> list[str]:
        return [
            f"The gate of {self._basis.states[equation]}' is undecided, at probability {chance:.2f}. The "
            f"bands take it as {'open' if equation in self._open else 'shut'}. Add data over a wider range."
            for equation, chance in self._chances.items()
            if _UNDECIDED[0] < chance < _UNDECIDED[1] or (equation in self._open) != (chance > 0.5)
        ]

    @cached_property
    def gates(self) -> pd.DataFrame:
        """For each equation: the `probability` that something is missing, whether the gate is `open`,
        the `size` of g as a share of the equation's rms rate over `states`, and the variables that g `reads`.
        """
        shown = self._shown
        g, total = (self.draws(shown, part, t=self._times[shown.index]).values for part in ("g", "total"))
        size = np.sqrt(np.nanmean(g**2, axis=(0, 1)) / np.maximum(np.nanmean(total**2, axis=(0, 1)), 1e-300))
        rows = {
            self._basis.states[e]: (chance, e in self._open, size[e], self._reads(e))
            for e, chance in self._chances.items()
        }
        table = pd.DataFrame.from_dict(rows, orient="index", columns=["probability", "open", "size", "reads"])
        return table.rename_axis("equation")

    def _reads(self, equation: int) -> tuple[str, ...]:
        return tuple(self.states.columns[list(self._open[equation])]) if equation in self._open else ()

    @property
    def _shown(self) -> pd.DataFrame:
        return self.states.iloc[:: -(-len(self.states) // _POINTS_SHOWN)]

    @property
    def inclusion(self) -> pd.DataFrame:
        """The probability that each of the library's terms (row) is in each equation (column)."""
        return self._posterior.inclusion.iloc[: len(self._basis.names)]

    def coefficients(self, prob: float = 0.9) -> pd.DataFrame:
        """`Posterior.coefficients` for the library's terms."""
        table = self._posterior.coefficients(prob)
        return table[table.index.get_level_values("term").isin(self._basis.names)]

    def draws(self, x: Any, part: str = "g", *, t: Any = None) -> xr.DataArray:
        """Draws (draw, point, equation) of a part of the rates x' at any states.

        Args:
            x: A table or mapping with every state and input by name, or an array (point, variable) whose
                columns are those of `states`.
            part: "g", "library", or "total" for library plus g.
            t: The time at each point, if a term of the library depends on it.
        """
        if part not in PARTS:
            raise ModelError(f"There is no part {part!r}. The valid names are: {listed(PARTS)}.")
        values, size = self._points(x), len(self._basis.states)
        sample = thin(self._posterior.sample, DRAWS)
        count, xi = len(self._basis.names), sample["xi"].values
        terms = {"g": slice(count, None), "library": slice(count), "total": slice(None)}[part]

        def design(inner: Any) -> np.ndarray:
            return self._posterior.model.basis.design(values[:, :size], values[:, size:], t, inner)[:, terms]

        if "parameters" in sample:
            pairs = zip(sample["parameters"].values, xi, strict=True)
            rates = np.array([design(inner) @ one[terms] for inner, one in pairs])
        else:
            rates = design(None) @ xi[:, terms]
        return xr.DataArray(rates, {"equation": list(self._basis.states)}, ("draw", "point", "equation"))

    def _points(self, x: Any) -> np.ndarray:
        names = list(self.states.columns)
        if isinstance(x, Mapping | pd.DataFrame):
            if missing := [name for name in names if name not in x]:
                raise DataError(f"x lacks {listed(missing)}. Give values for each of {listed(names)}.")
            x = np.column_stack(np.broadcast_arrays(*(np.atleast_1d(x[name]) for name in names)))
        values = np.asarray(x, float)
        values = values.reshape(-1, 1) if len(names) == 1 and values.ndim < 2 else np.atleast_2d(values)
        if values.shape[1:] != (len(names),):
            raise DataError(f"x has shape {values.shape}. Give one column for each of {listed(names)}.")
        return values

    def band(self, x: Any, part: str = "g", prob: float = 0.9, *, t: Any = None) -> xr.DataArray:
        """The central band (bound, point, equation) of `draws`: `lower, upper = fit.band(x, "total")`."""
        draws = self.draws(x, part, t=t)
        coords = {"bound": ["lower", "upper"], "equation": draws["equation"]}
        return xr.DataArray(central_interval(draws.values, prob), coords, ("bound", "point", "equation"))

    def predict(self, t: Any, **options: Any) -> Forecast:
        """Simulate library plus g at the times `t`. It takes the arguments of `Posterior.predict`."""
        return self._posterior.predict(t, **options)

    def plot(self, part: str = "g", prob: float = 0.9, *, axes: Any = None) -> Figure:
        """Draw g, or another part, with its band: a panel for each open gate and each variable that it reads.

        Where g reads one variable, any others are held at their medians. Otherwise each state has a bar.
        """
        from .plots import Panel, plot_panels

        panels = []
        for equation in self._open or self._chances:
            name, reads = self._basis.states[equation], self._reads(equation)
            points, t = self._shown, self._times[self._shown.index]
            if len(reads) == 1:
                line = np.linspace(self.states[reads[0]].min(), self.states[reads[0]].max(), _POINTS_SHOWN)
                points, t = pd.DataFrame(dict(self.states.median()) | {reads[0]: line}), np.median(t)
            draws = self.draws(points, part, t=t).values[..., equation]
            label = {"g": "g", "library": "library", "total": "library + g"}[part] + f" in {name}'"
            title = f"gate probability {Probability(self._chances[equation])}"
            centre, band = np.median(draws, axis=0), central_interval(draws, prob)
            panels += [
                Panel(title, read, label, points[read].to_numpy(), centre, band, joined=len(reads) == 1)
                for read in reads or [name]
            ]
        return plot_panels(panels, prob, axes)

    def plot_fit(self, *args: Any, **options: Any) -> Figure:
        """`Posterior.plot_fit` for library plus g."""
        return self._posterior.plot_fit(*args, **options)

    def plot_elbo(self, *, axes: Any = None) -> Figure:
        """Draw the variational bound at each step."""
        return self._posterior.plot_elbo(axes=axes)

    def save(self, path: str | os.PathLike) -> None:
        """Write the whole fit to one netCDF file, which `uqsindy.load` and ArviZ both read."""
        storage.write(path, *self._stored())

    def _stored(self) -> tuple[xr.DataTree, dict[str, Any]]:
        idata, neural = self.idata.copy(), {"gates": self._found._asdict()}
        if self._open:
            idata[_ALONE], neural[_ALONE] = self.library_alone.idata.copy(), self.library_alone._record()
        return idata, self._posterior._record() | {"neural": neural}

    @classmethod
    def restored(cls, idata: xr.DataTree, record: Mapping[str, Any]) -> NeuralFit:
        """The fit that was saved as these draws and this record."""
        neural = record["neural"]
        posterior = alone = restored(idata.drop_nodes(_ALONE, errors="ignore"), record)
        if _ALONE in neural:
            from .network import with_units

            alone = restored(idata.children[_ALONE].copy(), neural[_ALONE])
            posterior.model = with_units(posterior.model, record["model"])
            posterior.rivals = [with_units(each, record["model"]) for each in posterior.rivals]
        return cls(posterior, alone, Gates(**neural["gates"]))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).restored, self._stored()

    def _sections(self) -> list[Section]:
        rows: list[Row] = [["equation", "probability", "gate", "size of g", "g reads"]]
        for name, (chance, is_open, size, reads) in self.gates.iterrows():
            state = ["open", f"{100 * size:.3g}% of the rate"] if is_open else ["shut", ""]
            rows.append([f"{name}'", Probability(chance), *state, ", ".join(reads)])
        opened = " and ".join(f"{self._basis.states[equation]}'" for equation in self._open)
        title = f"Something is missing from {opened}" if opened else "The data show nothing missing from the library"
        return [
            Section(title, table=rows, warning=not self.reliable),
            self._term_section(),
            verdict_section(self.reliable, self.notes, self._facts()),
        ]

    def _term_section(self) -> Section:
        table = self.coefficients(PROB)
        rows: list[Row] = [["equation", "term", *IF_PRESENT]]
        for (equation, term), row in table[table["probability"] >= 0.1].iterrows():
            mean, interval = estimate(*row[["mean_if_present", "lower_if_present", "upper_if_present"]])
            rows.append([f"{equation}'", term, Probability(row["probability"]), mean, interval])
        caption = "Terms with probability below 0.1 are not shown."
        if self._open:
            caption += " Terms in the variables that g reads also carry what they can of the missing force."
        return Section("The library's terms", table=rows, caption=caption)

    def _facts(self) -> str:
        attrs, model = self.idata.attrs, self._posterior.model
        facts = f"Noise {model.noise}, {'with' if model.process_noise else 'no'} process noise, "
        facts += ", ".join(text.format(attrs[name]) for name, text in DIAGNOSTICS.items() if name in attrs)
        alone = self.library_alone.idata.attrs["log_evidence"]
        return facts + (f" against {alone:.1f} for the library alone." if self._open else ".")

    def __repr__(self) -> str:
        return as_text(self._sections())

    def _repr_html_(self) -> str:
        return as_html(self._sections())
