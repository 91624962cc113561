"""Whether the kicks are as large, and as normal, as a noise law says."""

from collections.abc import Iterator

import numpy as np

from ...model.scales import rms
from .error_models import dependence_on_states
from .finding import SIGNIFICANCE, Finding, listed
from .record import FitRecord

# A variance that is off by this share of itself, in the root mean square over the states, is a misfit.
_LARGE_ERROR = 0.25
# Tails are worth a note once they widen the true intervals of g² by this factor.
_NOTABLE_WIDENING = 1.3
_CLIP = 5.0  # Standard deviations.


def noise_law(fit: FitRecord) -> Iterator[Finding]:
    if not fit.model.basis.noise_terms:
        return
    uneven, heavy, worst = list[str](), {}, 0.0
    for name, residuals in zip(fit.model.data.names, fit.residuals.T, strict=True):
        if rms(residuals) < 0.5:  # They are below the least noise that the model allows.
            continue
        squares = np.minimum(residuals**2, _CLIP**2)
        p_value, size = dependence_on_states(fit, squares - np.nanmean(squares))
        if p_value < SIGNIFICANCE:
            uneven, worst = [*uneven, name], max(worst, size)
        # A normal residual's square has variance 2, and the mean of n such variances has sd √(224 / n).
        spread = np.nanvar(residuals**2) / rms(residuals) ** 4
        if spread > max(2 * _NOTABLE_WIDENING**2, 2 + 3 * np.sqrt(224 / np.isfinite(residuals).sum())):
            heavy[name] = np.sqrt(spread / 2)
    if uneven:
        yield Finding(
            f"The noise law does not fit: the variance of {listed(uneven)} is off by about {worst:.0%}, in a way that "
            "depends on the states. Give diffusion= a higher degree or other functions.",
            worst > _LARGE_ERROR,
        )
    if heavy:
        yield Finding(
            f"The kicks of {listed(list(heavy))} have heavier tails than normal ones, so the intervals of g2 are about "
            f"{max(heavy.values()):.1f} times too narrow, and its smaller terms may be false. Look at plot_residuals() "
            "for outliers or jumps, or measure more often."
        )
