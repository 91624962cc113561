"""Build the chart of a mode, with the curvature that cancels the cubic terms of its log density."""

from functools import cache

import numpy as np

from ...model.priors.positions import Positions
from ...numerics.algebra import triangle
from ..density import Density
from .chart import Chart, padded_cuts
from .funnels import Funnel, curve_through, has_knots, hinges, knotted_skew_for, no_curves, no_skew, skew_for
from .laplace import Mode
from .linearisation import Linearisation

_PROBE = 0.01
_MOST_STRETCH = 0.35
# The nats that one step of scoring is trusted to gain.
_MOST_RISE = 3.0
# A scale with a larger sd, beside its prior's 1, is scanned at these shares of so many of its sds.
_VAGUE = 0.2
_SCAN, _SCAN_REACH = np.linspace(-1, 1, 20), 8.0
# With knots every scale is scanned: near its mode in steps of its sd, up to `_VAGUE`, and across its prior.
_NEAR, _ACROSS = np.arange(-8, 7), np.linspace(-4.5, 4.5, 13)
_NEARER = np.arange(-12, 15) / 2  # A spread's sd may span its plateau too, and so overstate its peak's.
# A scan leaves each run a little off its best, which adds up over the runs and hides a spread's tails.
_TAIL_SHARE, _TAIL_WIDTH = 0.03, 1.7


def soft_to_stiff(positions: Positions, mode: Mode) -> np.ndarray:
    """The mode's frame, turned to its principal axes with the longest first.

    Under process noise a start rests on its first measurement. It narrows with sigma while the coefficients do
    not, so it keeps an axis of its own.
    """
    if not mode.frame.size:
        return mode.frame
    frame = triangle(mode.frame.T).T
    count = len(frame) - _has_funnel(positions) * np.isin(mode.columns, positions.roles["x0"]).sum()
    frame[:, :count] @= np.linalg.svd((positions.unit[mode.columns, None] * frame)[:count, :count])[2].T
    return frame * np.sign(frame[np.abs(frame).argmax(axis=0), np.arange(len(frame))])


def _has_funnel(positions: Positions) -> bool:
    return len(positions.roles["process_noise"]) > 0 or positions.has_noise_law


def _vague_first(frame: np.ndarray) -> np.ndarray:
    """A frame of the same covariance whose k-th axis moves scale k, and with it only the scales that are less vague."""
    order = np.argsort(-np.linalg.norm(frame, axis=1), kind="stable")
    root = triangle(frame[order].T).T
    return (root * np.sign(root.diagonal()))[np.ix_(*[np.argsort(order)] * 2)]


def _with_skew(density: Density, chart: Chart, linear: Linearisation) -> Chart:
    """Match the quantiles of each scale that the data bound from one side only. Curvature cannot see such a cliff."""
    sds = chart.frame.diagonal()[: chart.skew.shape[1]]
    roles = density.positions.roles
    scanned = (sds > _VAGUE) | chart.cuts[:, : len(sds)].any(axis=0) | (knotted := has_knots(density.positions))
    if not len(vague := np.setdiff1d(np.flatnonzero(scanned), roles["hyper"])):
        return chart
    reach = np.minimum(_SCAN_REACH, 3.5 / sds[vague])[:, None] * _SCAN
    if knotted:
        steps = _NEAR if density.positions.has_noise_law else _NEARER
        near, across = np.minimum(sds[vague, None], _VAGUE) * steps, _ACROSS - chart.centre[vague, None]
        reach = np.hstack([near, across]) / sds[vague, None]
    z = np.tile(chart.origin(), (*reach.shape, 1))
    z[np.arange(len(vague)), :, vague] += reach
    if chart.curves is None:
        theta, log_weight = chart.apply(np, z.reshape(reach.size, -1))
        heights = np.nan_to_num(log_weight + density.log_joint(theta, chart.switches), nan=-np.inf).reshape(reach.shape)
    else:
        chart, heights = _with_curves(density, chart, linear, vague, z)
    skew = chart.skew.copy()
    for scale, points, height in zip(vague, reach, heights, strict=True):
        if np.isfinite(height.max()):
            if scale in roles["run_spread"]:
                height = np.logaddexp(height - height.max(), np.log(_TAIL_SHARE) - (points / _TAIL_WIDTH) ** 2 / 2)
            skew[:, scale] = (knotted_skew_for if knotted else skew_for)(points, height)
    return chart._replace(skew=skew)


def _with_curves(
    density: Density, chart: Chart, linear: Linearisation, vague: np.ndarray, z: np.ndarray
) -> tuple[Chart, np.ndarray]:
    """Let the other scales follow each vague one along its scan z (vague, point, parameter).

    Also gives the log density along each. They take steps of Fisher scoring, with their slopes at the mode.
    """
    count, data, first = len(chart.curves), density.data, density.positions.prior_scales
    frame = chart.frame[:count, :count]
    by_loc, by_log_sd = (
        slopes.reshape(-1, count - first) @ frame[first:] for slopes in (linear.scale_by_loc, linear.scale_by_log_sd)
    )

    def pull(residuals: np.ndarray, theta: np.ndarray) -> np.ndarray:
        scores = data.scores(residuals)
        # Where the noise is far too small, its score grows exponentially and would overshoot.
        excess = np.maximum(scores.by_log_sd.sum(axis=1, keepdims=True) / data.measured.sum(axis=0) + 1, 1)
        flat = ((each / excess).reshape(len(theta), -1) for each in (scores.by_loc, scores.by_log_sd))
        return next(flat) @ by_loc + next(flat) @ by_log_sd - theta[:, :count] @ frame

    order = np.argsort(np.argsort(-np.linalg.norm(frame, axis=1), kind="stable"))
    follows, at_mode = order > order[vague, None, None], pull(linear.residuals[None], chart.centre[None])
    points, moves = z[np.arange(len(vague)), :, vague] + chart.shift[vague, None], np.zeros((*z.shape[:2], count))
    for _ in range(2):
        theta, log_weight = chart.apply(np, z.reshape(points.size, -1))
        log_joint, loc, sd = density.outputs(theta, chart.switches, "log_joint", "loc", "sd")
        steps = follows * np.nan_to_num(pull(data.residuals(loc, sd), theta) - at_mode).reshape(moves.shape)
        heights = np.nan_to_num(log_weight + log_joint, nan=-np.inf).reshape(points.shape)
        heights += np.minimum((steps**2).sum(axis=-1) / 2, _MOST_RISE)
        moves, curves = moves + np.clip(steps, -_SCAN_REACH, _SCAN_REACH), np.zeros_like(chart.curves)
        for i in np.flatnonzero(np.isfinite(heights.max(axis=1))):
            curves[vague[i]] = curve_through(points[i], moves[i], heights[i])
            moves[i] = hinges(np, points[i]) @ curves[vague[i]]
        chart = chart._replace(curves=curves)
    return chart, heights


def build_chart(density: Density, mode: Mode, linear: Linearisation | None) -> Chart:
    """The chart of a mode. Without its linearisation the chart is flat."""
    positions = density.positions
    scales, shared, lead, axes = len(positions.scales), positions.shared, positions.lead, soft_to_stiff(positions, mode)
    frame, absent = np.zeros((shared, shared)), np.flatnonzero(~positions.present(mode.switches))
    frame[:scales, :scales], frame[mode.columns, scales : scales + len(axes)] = _vague_first(mode.scale_frame), axes
    frame[absent, shared - len(absent) + np.arange(len(absent))] = 1
    slope = np.zeros((positions.local.size, shared))
    slope[:, mode.columns] = mode.local.slope.reshape(len(slope), len(mode.columns))

    shift, stretch, bend = np.zeros(lead), np.zeros((positions.size, lead)), _flat(positions.size, lead)
    if linear is not None:
        rows = linear.whitened(axes)
        if density.model.system is None:
            directions = np.zeros((min(lead, scales + len(axes)), positions.size))
            directions[:, :shared] = frame.T[: len(directions)]
            directions[:, positions.local.ravel()] = directions[:, :shared] @ slope.T
            stretch, bend = _cancel_cubic(_cubic_terms(density, mode, linear, rows, directions))
            shift = np.clip(stretch.sum(axis=0), -1, 1)
        # Directions that the data pin down widen with the noise. The fit has allowed for that in the scales.
        by_log_sd = linear.scale_by_log_sd @ frame[positions.prior_scales : scales, :scales]
        if _has_funnel(positions):  # That pinches the starts.
            by_log_sd[density.model.grid.opens] = 0
        if not positions.has_noise_law:  # There the kicks give way, and the rows' variance stays as it is.
            growth = _project(density, linear, (rows[0] ** 2, rows[1] ** 2), by_log_sd)
            if linear.local_growth is not None and not _has_funnel(positions):
                growth[shared:] = linear.local_growth @ frame[positions.prior_scales : scales, :scales]
            stretch[:, :scales] += growth

    log_det = np.linalg.slogdet(frame)[1] + np.linalg.slogdet(mode.local.frame)[1].sum()
    local = mode.theta[positions.local].ravel(), slope, mode.local.frame, np.argsort(positions.local.ravel())
    signed, fold, wall = _walls(positions, frame, absent)
    chart = Chart(
        mode.theta[:shared],
        frame,
        no_skew(positions),
        shift,
        stretch,
        bend,
        *local,
        signed,
        fold,
        wall,
        padded_cuts(mode.cuts),
        1.0 * mode.switches,
        np.array(log_det),
        mode.local.pooling,
        Funnel.of(density, linear, mode.frame) if _has_funnel(positions) else None,
        no_curves(positions),
    )
    return chart if linear is None else _with_skew(density, chart, linear)


@cache
def _flat(size: int, lead: int) -> np.ndarray:
    """One array for all flat charts, of which a large library has hundreds."""
    return np.zeros((size, lead**2))


def _walls(positions: Positions, frame: np.ndarray, absent: np.ndarray) -> tuple[np.ndarray, ...]:
    rows = frame[positions.signed]
    variance = (rows**2).sum(axis=1)
    signed = 1.0 * (positions.signed[:, None] == np.arange(len(frame)))
    fold = rows @ frame.T / variance[:, None]
    fold[:, positions.signed] = np.eye(len(rows))
    return signed, fold, np.where(np.isin(positions.signed, absent), 0, 1.5 / np.sqrt(variance))


def _project(density: Density, linear: Linearisation, rows: tuple[np.ndarray, ...], values: np.ndarray) -> np.ndarray:
    """rowsᵀ values for values (node, state, column), as (coordinate of z, column)."""
    positions, (shared, local) = density.positions, rows
    product, first = np.zeros((positions.size, values.shape[-1])), len(positions.scales)
    product[first : first + shared.shape[-1]] = np.tensordot(shared, values, ((0, 1), (0, 1)))
    if local.size:
        product[positions.shared :] = linear.by_run(local, values).reshape(positions.local.size, -1)
    return product


def _cubic_terms(
    density: Density, mode: Mode, linear: Linearisation, rows: tuple[np.ndarray, ...], directions: np.ndarray
) -> np.ndarray:
    """T[i, j, k] = ∂r/∂z_i · ∂²r/∂z_j∂z_k for the whitened predictions r, by differences along `directions`."""
    positions = density.positions
    bent = linear.scale_by_loc.any() and not positions.has_noise_law  # There the funnel follows the scales.
    moving = np.arange(positions.prior_scales if bent else len(positions.scales), len(directions))
    j, k = np.triu_indices(len(moving))
    probes = _PROBE * directions[moving]
    points = mode.theta + np.concatenate([np.zeros((1, positions.size)), probes, probes[j] + probes[k]])
    unit = np.sqrt(density.data.noise.information[0]) / linear.sd / _PROBE**2
    changes = (((loc - linear.loc) * unit).transpose(1, 2, 0) for (loc,) in density.batches(points, 1, ["loc"]))
    seen = np.hstack([_project(density, linear, rows, change) for change in changes])
    second = seen[:, 1 + len(moving) :] - seen[:, 1 + j] - seen[:, 1 + k] + seen[:, :1]
    terms = np.zeros((positions.size, positions.lead, positions.lead))
    terms[:, moving[j], moving[k]] = terms[:, moving[k], moving[j]] = np.nan_to_num(second, posinf=0, neginf=0)
    terms[positions.shared - np.count_nonzero(~mode.switches) : positions.shared] = 0
    return terms


def _cancel_cubic(terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stretch and bend that remove ½ Σ T z z z. Each monomial goes to the last coordinate in it.

    Where the ridge bends sharply, cubic terms no longer dominate, and it is safer only to follow the ridge.
    """
    size, lead, _ = terms.shape
    block, index, stretch = terms[:lead], np.arange(lead), np.zeros((size, lead))
    earlier = np.maximum(index[:, None], index) < np.arange(size)[:, None, None]
    gathered = block + block.transpose(1, 0, 2) + block.transpose(1, 2, 0)
    stretch[:lead] = np.tril(-gathered[index, index] / 2, -1)
    if np.abs(stretch).max(initial=0) > _MOST_STRETCH:
        return 0 * stretch, (-terms / 2 * earlier).reshape(size, -1)
    return stretch, (-np.concatenate([gathered, terms[lead:]]) / 2 * earlier).reshape(size, -1)
