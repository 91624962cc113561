"""The result of a fit, as it is printed, drawn and saved."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import xarray as xr

from . import storage
from .answer import Answer
from .display import figures, laws, printout, sections


class Posterior(Answer):
    """The posterior over equations, starts and noise. `fit` and `load` make one; print it first.

    Attributes:
        model: The `Model` that was fitted, under the most probable error model.
        rivals: The same under any other error models that hold draws.
        idata: The draws and diagnostics, as an ArviZ DataTree.
        reliable: False if the answer failed one of its checks.
        notes: What the checks found, each with a next step.
    """

    plot_fit = figures.plot_fit
    plot_phase = figures.plot_phase
    plot_inclusion = figures.plot_inclusion
    plot_coefficients = figures.plot_coefficients
    plot_trace = figures.plot_trace
    plot_residuals = figures.plot_residuals
    plot_ppc = figures.plot_ppc
    plot_elbo = figures.plot_elbo
    plot_diffusion = laws.plot_diffusion

    def save(self, path: str | os.PathLike) -> None:
        """Write the whole fit to one netCDF file, which `uqsindy.load` and ArviZ both read."""
        storage.write(path, self.idata, self._record())

    def report(self, path: str | os.PathLike, title: str = "Equations found by uqsindy") -> None:
        """Write one self-contained HTML page with the equations, probabilities, bands and verdict."""
        from .display.report import html_report

        with storage.replacing(path) as temporary:
            temporary.write_text(html_report(self, title), encoding="utf-8")

    def _record(self) -> dict[str, Any]:
        rivals = [{name: each.to_dict()[name] for name in ("choices", "priors")} for each in self.rivals]
        errors = {"rivals": rivals, "considered": self._considered}
        return {"model": self.model.to_dict(), "notes": self.notes, "reliable": self.reliable} | errors

    def __reduce__(self) -> tuple[Any, ...]:
        # Other processes get what a file gets, and none of the compiled code that a model may hold.
        return restored, (self.idata, self._record())

    def __repr__(self) -> str:
        return sections.as_text(printout.sections(self))

    def _repr_html_(self) -> str:
        return sections.as_html(printout.sections(self))


def restored(idata: xr.DataTree, record: Mapping[str, Any]) -> Posterior:
    """The posterior that was saved as these draws and this record."""
    from ..model.model import Model

    model = Model.from_dict(record["model"])
    rivals = [model.under(stored) for stored in record.get("rivals", ())]
    return Posterior(model, idata, record["notes"], record["reliable"], rivals, record.get("considered", ()))
