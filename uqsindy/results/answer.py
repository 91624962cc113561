"""Which equations are probable, how sure that is, and what they predict."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ..data.arrays import on_calendar
from ..data.checks import MOST_DRAWS, check_seed, check_whole
from ..data.runs import Data
from ..dynamics.arguments import on_clock
from ..dynamics.equations import Equations
from ..errors import DataError, ModelError
from . import mixture, population, tables
from .draws import Ranking, pooled, rank_models, within_tails
from .forecasts.forecast import Forecast
from .laws import Arrangement, fokker_planck
from .modes import Modes

if TYPE_CHECKING:
    from ..model.model import Model


class Answer:
    """The numbers and tables of a `Posterior`, from which its displays are made."""

    def __init__(
        self,
        model: Model,
        idata: xr.DataTree,
        notes: Sequence[str] = (),
        reliable: bool = True,
        rivals: Sequence[Model] = (),
        considered: Sequence[Sequence[Any]] = (),
    ) -> None:
        self.model, self.rivals, self._considered = model, list(rivals), list(considered)
        self.idata = idata
        self.notes = list(notes)
        self.reliable = bool(reliable)

    @cached_property
    def sample(self) -> xr.Dataset:
        """The draws of `idata.posterior`, with `shared_coefficient` for any that `Known` names or ties."""
        sample = self.idata["posterior"].to_dataset()
        sample["included"] = sample["included"].astype(bool)
        shared = tables.shared_draws(sample, self.model.structure)
        return sample.assign(shared_coefficient=shared) if shared.size else sample

    @cached_property
    def arrangement(self) -> Arrangement:
        """How the tables lay Ξ out."""
        return Arrangement(self.model.basis)

    @cached_property
    def terms(self) -> xr.Dataset:
        """The draws of `xi` and `included` as the tables show them, with an equation `g2(x)` for each noise law."""
        return self.arrangement.of_sample(self.sample)

    @property
    def declared(self) -> list[np.ndarray]:
        """Which cells of the tables were inferred, and which the user put in every model."""
        return [*map(self.arrangement, tables.declared_terms(self.model.structure, self.model.basis.allowed.shape))]

    @cached_property
    def ranking(self) -> Ranking:
        """The distinct models among the draws as arrays, most probable first. `models()` tabulates them."""
        return rank_models(pooled(self.terms["included"]))

    @cached_property
    def _modes(self) -> Modes:
        return Modes.among(self.sample, self.ranking.rank_of_draw == 0)

    @cached_property
    def equations(self) -> Equations:
        """The most probable model, with the means of the draws that hold exactly its terms, in their first mode.

        Draws far out in the tail of a named unknown that ranges over decades are left out, lest they rule the mean.
        """
        (xi, inner), basis = self._most_probable, self.model.basis
        if basis.noise_terms:
            xi, basis = xi[: -basis.noise_terms], basis.drift_basis
        return Equations(basis, xi, inner, data=self.model.data)

    @cached_property
    def diffusion(self) -> Equations | None:
        """That model's g² in dx = f dt + g dW, or None if the fit was given no `diffusion`."""
        if not (basis := self.model.basis).noise_terms:
            return None
        xi, inner = self._most_probable
        return Equations(basis.noise_basis, xi[-basis.noise_terms :], inner, variances=True)

    @property
    def _most_probable(self) -> tuple[np.ndarray, np.ndarray | None]:
        chosen = np.flatnonzero(self.ranking.rank_of_draw == 0)[self._modes.rows[0]]
        for name in (name for name in ("shared_coefficient", "parameters") if name in self.sample):
            chosen = chosen[within_tails(pooled(self.sample[name])[chosen])]
        xi = np.where(pooled(self.sample["included"])[chosen[0]], pooled(self.sample["xi"])[chosen].mean(axis=0), 0.0)
        inner = pooled(self.sample["parameters"])[chosen].mean(axis=0) if "parameters" in self.sample else None
        return xi, inner

    @property
    def inclusion(self) -> pd.DataFrame:
        """The probability that each term (row) is in each equation (column)."""
        included = self.terms["included"]
        return pd.DataFrame(pooled(included).mean(axis=0), included.indexes["term"], included.indexes["equation"])

    @property
    def left_sides(self) -> list[str]:
        """How each equation is labelled in tables and plots: `x'`, `x[k+1]`, `g2(x)`, or `u_t` for a field."""
        return self.arrangement.left_sides

    def models(self, top: int | None = None) -> pd.DataFrame:
        """The models among the draws, ranked: probability, number of terms, and each equation's terms."""
        return tables.model_table(self.ranking, self.arrangement.terms, self.left_sides, top)

    def modes(self) -> pd.DataFrame:
        """The separate answers that the most probable set of terms allows. Usually there is one.

        Each row has its probability given those terms, and the median of every unknown in which the rows differ.
        """
        return self._modes.table.copy()

    def error_models(self) -> pd.DataFrame:
        """The probability of each account of the errors, most probable first.

        `idata["sample_stats"]["error_model"]` gives each draw's row. One that the evidence gave only a few per cent
        was not sampled, and has probability 0.
        """
        from ..model.error_models import ErrorModel

        sampled = [ErrorModel.of(model.choices) for model in (self.model, *self.rivals)]
        rows = list(dict.fromkeys([*sampled, *(ErrorModel(*each) for each in self._considered)]))
        names = [row.name.replace("ODE", "map") if self.model.basis.step else row.name for row in rows]
        table = pd.DataFrame(rows, pd.Index(names, name="error model"))
        counts = np.bincount(mixture.error_model_of_draws(self.idata), minlength=len(rows))
        table.insert(0, "probability", counts / counts.sum())
        return table.rename(columns={"disturbed": "process_noise", "correlated": "noise_correlation"})

    @cached_property
    def parts(self) -> list[tuple[Model, xr.Dataset]]:
        """Each error model that holds draws, with those draws and their own noise."""
        if not self.rivals:
            return [(self.model, self.sample)]
        models = self.model, *self.rivals
        return [(model, mixture.own_draws(self.idata, self.sample, k)) for k, model in enumerate(models)]

    def coefficients(self, prob: float = 0.9) -> pd.DataFrame:
        """Each term's probability and coefficient, indexed by equation and term.

        Columns that end in `_all_models` average over every draw, absent terms included. Those that end
        in `_if_present` use only the draws that hold the term; `lower` and `upper` enclose `prob` of them.
        """
        return tables.term_table(self.terms, prob)

    def parameter(self, name: str, run: int | str | None = None) -> xr.DataArray:
        """The draws (chain, draw) of a named unknown: the population's median, or one run's own value."""
        index = None if run is None else self.model.data.run_index(run)
        return population.named_draws(self.model, self.sample, name, index)

    def variation(self, prob: float = 0.9) -> pd.DataFrame:
        """A row for each coefficient that may differ between runs, with the `probability` that it does.

        Given that it does, `sd` is the median of its sd between runs, and `lower` and `upper` enclose `prob`. That
        is the sd of its logarithm where its sign is known.
        """
        return population.variation_table(self.model, self.sample, prob)

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """ArviZ's summary of every unknown, with R-hat and effective sample sizes.

        Its columns average over all models, except for `mean_if_present` and `sd_if_present`. After
        "gaussian" or "svi", the effective sample size is that of the importance weights.
        """
        return tables.arviz_summary(self.sample, prob, self.idata.attrs.get("importance_ess"))

    def to_sympy(self) -> dict[str, Any]:
        """The most probable model, as a dict from equation name to SymPy expression."""
        return self.equations.to_sympy()

    def to_latex(self) -> str:
        """The most probable model in LaTeX."""
        parts = [each.to_latex() for each in (self.equations, self.diffusion) if each is not None]
        return "".join(parts).replace("\n\\end{aligned}\\begin{aligned}", r" \\")

    def fokker_planck(self) -> Any:
        """The most probable model's equation for the density p of the states, as a SymPy `Eq`."""
        if self.diffusion is None or self.model.basis.step:
            raise ModelError("A Fokker-Planck equation needs continuous time and a noise law. Fit with diffusion=.")
        return fokker_planck(self.equations, self.diffusion)

    def predict(
        self,
        t: Any,
        *,
        x0: Any = None,
        run: int | str | None = None,
        inputs: Mapping[str, Any] | None = None,
        doses: Mapping[str, Any] | None = None,
        seed: int = 0,
        draws: int | None = None,
        **options: Any,
    ) -> Forecast:
        """Simulate the posterior's draws, over all models, at the times `t`.

        Args:
            t: Times in the data's units and from their origin; or dates, if the data had dates.
            x0: None continues the run from its fitted start, and `t` may begin at any later time. With
                process noise, times from the end of the record on start from the state inferred there.
                "end" is the same, but insists on such times. Values, in the states' order or by name,
                are a new start that holds at `t[0]`.
            run: The run's label or position; the default is the first.
            inputs: Maps an input's name to a constant, samples at `t`, a pair (times, values) or a
                function of time. An input that is left out is the run's own.
            doses: Maps a state to a list of (time, amount), in place of the run's own. If they and `t` all lie at
                or after the record's end, the earlier doses stay. A new start has none, unless `run` is named.
            seed: Seeds the process noise and the measurement noise.
            draws: The most draws to simulate; the default is 1000 for time series.
            options: For a field, how to simulate it; see the page on fields.
        """
        check_seed(seed)
        check_whole(1 if draws is None else draws, 1, MOST_DRAWS, "draws", ModelError)
        if isinstance(data := self.model.data, Data):
            from .forecasts.trajectories import DEFAULT_DRAWS, predict_run

            label, inputs = (
                data.runs[0 if run is None else data.run_index(run)].label,
                on_clock(inputs, data.time_origin),
            )

            def predict_part(model: Model, sample: xr.Dataset, seed: int, count: int) -> Forecast:
                return predict_run(
                    model, sample, t, x0, run if run is None else label, inputs, seed, count, doses, **options
                )

            forecast = mixture.forecast(self.parts, predict_part, seed, DEFAULT_DRAWS if draws is None else draws)
            return forecast.belongs_to(data, label, self.idata.children.get("filtered"))
        from .forecasts.fields import predict_field

        if run is not None or doses is not None:
            raise DataError("A field has no runs or doses. Leave out run= and doses=.")
        return predict_field(self.model, self.sample, t, x0=x0, inputs=inputs, seed=seed, draws=draws, **options)

    def suggest(
        self,
        *,
        x0: Any = None,
        t: Any = None,
        run: int | str | None = None,
        inputs: Mapping[str, Any] | None = None,
        doses: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Rank experiments by how much they would tell the rival models apart, best first.

        Args:
            x0: Candidate starts for a new run, as (candidate, state) or a table by name; or how many
                to spread over the states' range, widened by half on each side.
            t: With `x0`, the times at which each new run would be measured; the default is the run's.
                Alone, candidate times for one more measurement of the run.
            run, inputs, seed: As for `predict`.
            doses: The schedule of every candidate. The default is the run's own.

        Returns:
            A row for each candidate. `information` is a lower bound, in bits and under a Gaussian
            approximation, on what it would reveal about the model. `separation` is the mean distance
            between two rivals' predictions in sds, and `failed` the share of draws that blow up.
        """
        from .forecasts.suggest import suggest

        check_seed(seed)
        origin = getattr(self.model.data, "time_origin", None)
        table = suggest(self.model, self.sample, self.ranking, x0, t, run, on_clock(inputs, origin), seed, doses)
        if origin is not None and x0 is None and t is not None:
            days = table[self.model.data.time_name]
            table.insert(1, "date" + "_" * ("date" in table), on_calendar(days, origin))
        return table
