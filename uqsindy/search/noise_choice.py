"""Choose the family of measurement noise by the evidence of the search's best fits."""

from dataclasses import replace

import numpy as np

from ..model.model import Model
from ..model.scales import rms
from .descent import RELEASE_RATIO, Stage
from .shooting import Shooting


def choose_noise(shooting: Shooting, stage: Stage) -> Model:
    """The model under the family with the best evidence, once each has paid its handicap."""
    model, least = shooting.model, shooting.noise.least_sigma
    if (
        np.median(shooting.noise_sd(stage.estimates[0].path, stage.level.sigma), axis=0) < 10 * least * shooting.spread
    ).all():
        return model.with_choices(noise="normal", noise_note="the data show next to no noise")
    candidates = [model.with_choices(noise=noise.name) for noise in model.noise_candidates]
    scored = sorted((_refit(shooting, each, stage) for each in candidates), key=lambda pair: -pair[0])
    (best, winner), (second, runner_up) = scored[:2]
    return winner.with_choices(
        noise_note=f"chosen by evidence: its best fit beats that of {runner_up.noise} noise by {best - second:.1f} nats"
    )


def fit_background(shooting: Shooting, stage: Stage) -> np.ndarray:
    """For each measured state, the size below which proportional noise stops shrinking."""
    y = shooting.grid.y[:, : shooting.width]
    x = shooting.flow(stage.level.stiff).unlink(stage.estimates[0].path)[:, : shooting.width]
    trials = rms(y, 0) * np.geomspace(0.01, 3, 16)[:, None]
    variance = x**2 + trials[:, None] ** 2
    cost = np.log(np.nanmean((y - x) ** 2 / variance, axis=1)) + np.nanmean(np.log(variance) + 0 * y, axis=1)
    return trials[cost.argmin(axis=0), np.arange(shooting.width)]


def _refit(origin: Shooting, model: Model, stage: Stage) -> tuple[float, Model]:
    if model.noise == "proportional":
        model = model.with_choices(background=fit_background(origin, stage))
    shooting = Shooting(model, origin.grid)
    states, rough = origin.flow(stage.level.stiff).unlink(stage.estimates[0].path), shooting.rough_path()
    # On the log scale a fit that strays towards zero is a hopeless start, and the data are a better one.
    path = shooting.link(states)
    estimate = stage.estimates[0]._replace(path=np.where(model.log_states & (path < rough - 1), rough, path))
    ratio = stage.level.ratio.max()
    for _ in range(3):
        sigma = shooting.fitted_sigma(estimate, ratio) if ratio <= RELEASE_RATIO else shooting.first_level().sigma
        estimate = shooting.smoother(replace(stage.level, sigma=sigma), estimate.path, robust=False).fit(
            estimate, iterations=4
        )
    backgrounds = shooting.width * (model.noise == "proportional")  # Each is fitted, and costs about a nat.
    return estimate.evidence - shooting.noise.handicap - backgrounds, model
