"""What a fit can and cannot say. Each finding names a next step."""

import xarray as xr

from ...inference.density import Density
from ...inference.draws import Draws
from ...inference.settle import Settled
from .error_models import barred_gain, likelihood, misfit, no_dynamics, random_walk
from .finding import Finding
from .hidden import hidden
from .instruments import error_bars, saturation
from .noise_law import noise_law
from .prior_influence import prior_decides
from .record import FitRecord
from .regression import unexplained_rates
from .rival_terms import dependences
from .sampling_rate import sparse


def verdicts(
    density: Density, draws: Draws, idata: xr.DataTree, settled: Settled, solver_error: float
) -> list[Finding]:
    """The findings, with those that make the fit unreliable first."""
    fit = FitRecord(density, draws, idata)
    findings = [Finding(draws.failure, True)] if draws.failure else []
    findings += [*no_dynamics(fit), *dependences(fit), *prior_decides(fit)]
    if density.model.system is not None:
        findings += unexplained_rates(fit)
    else:
        faults = [*saturation(fit), *error_bars(fit)]
        # A faulty instrument also looks like a misfit, or like process noise, and is the true cause.
        faulty = any(fault.disqualifies for fault in faults)
        gain = 0.0 if faulty else barred_gain(fit, settled)
        findings = [
            *faults,
            *findings,
            *([] if faulty else [*random_walk(fit, settled), *misfit(fit, settled, gain)]),
            *noise_law(fit),
            *likelihood(fit, gain, solver_error),
            *sparse(fit),
            *hidden(fit),
        ]
    return sorted(findings, key=lambda finding: not finding.disqualifies)
