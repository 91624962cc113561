"""Records with long gaps, stragglers and bursts of repeats."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pde_support import assert_equations

import uqsindy as uq
from uqsindy.regression.ode.gaps import stretches

RELAXING = (lambda t: 1 - np.exp(-0.1 * t)[:, None], {"x": {"1": 0.1, "x": -0.1}})
SPIRAL = (
    lambda t: np.exp(-0.05 * t)[:, None] * np.c_[np.cos(t), -np.sin(t)],
    {"x": {"x": -0.05, "y": 1}, "y": {"x": -1, "y": -0.05}},
)
SECONDS, DENSE = np.arange(30.0), np.arange(0, 20, 0.1)
RECORDS = {
    "an hour later": (RELAXING, np.r_[SECONDS, 3600], None),
    "a day later": (RELAXING, np.r_[SECONDS, 86400], None),
    "hourly from then on": (RELAXING, np.r_[SECONDS, 3600 * np.arange(1, 60)], None),
    "blank rows until then": (RELAXING, np.arange(3601.0), np.s_[30:-1]),
    "bursts of repeats": (RELAXING, np.add.outer(SECONDS, 1e-3 * np.arange(10)).ravel(), None),
    "one early reading": (SPIRAL, np.r_[-20, DENSE], None),
    "two sittings": (SPIRAL, np.r_[DENSE, 1e4 + DENSE], None),
    "an aliased tail": (SPIRAL, np.r_[DENSE, 25 + 7 * np.arange(10)], None),
    "a sensor that pauses": (SPIRAL, np.arange(0, 50, 0.1), np.s_[200:400, 0]),
    "a sensor that stops": (SPIRAL, np.arange(0, 50, 0.1), np.s_[200:, 0]),
}


@pytest.mark.parametrize("form", ["weak", "strong"])
@pytest.mark.parametrize("level", [0, 0.003])
@pytest.mark.parametrize("name", RECORDS)
def test_gaps_do_not_change_the_equations(name, level, form):
    (solution, truth), t, blank = RECORDS[name]
    x = solution(t)
    x += level * np.random.default_rng(0).standard_normal(x.shape)
    if blank is not None:
        x[blank] = np.nan
    assert_equations(uq.sindy(uq.Data(x, t), form=form), truth, rtol=0.1 if level else 0.005)


@given(st.lists(st.floats(0.3, 2.5), min_size=2, max_size=60))
def test_moderately_uneven_times_stay_whole(steps):
    t = np.cumsum([0, *steps])
    (rows,) = stretches(t, np.ones((len(t), 1), bool))
    assert len(t[rows]) == len(t)


def test_a_run_is_cut_at_its_doses():
    t, doses = np.arange(0, 36, 0.5), [(0, 1), (12, 1), (23.7, 2)]
    since = t[:, None] - np.array(doses)[:, 0]
    a, slow = ((np.exp(-rate * since) * (since > 0)) @ np.array(doses)[:, 1] for rate in (0.3, 0.1))
    data = uq.Data({"a": a, "b": 1.5 * (slow - a)}, t, doses={"a": doses})
    assert_equations(uq.sindy(data), {"a": {"a": -0.3}, "b": {"a": 0.3, "b": -0.1}}, rtol=0.001)


def test_declared_angles_and_limits_are_honoured():
    solution, truth = SPIRAL
    x = solution(DENSE)
    assert_equations(
        uq.sindy(uq.Data(x.clip(max=0.72), DENSE, limits={"x": (None, 0.72), "y": (None, 0.72)})), truth, 0.01
    )
    turning = 20 * (1 - np.exp(-0.2 * DENSE))
    data = uq.Data({"a": (turning + np.pi) % (2 * np.pi) - np.pi, "w": 4 - 0.2 * turning}, DENSE, angles="a")
    assert_equations(uq.sindy(data, ["w", "sin(a)"]), {"a": {"w": 1}, "w": {"w": -0.2}}, rtol=0.001)


def test_a_held_input_acts_from_its_own_sample_on():
    t = 5.0 * np.arange(200)
    u, x = np.repeat(np.random.default_rng(0).uniform(0, 2, 20), 10), [0.0]
    for level in u[:-1]:
        x.append(level + (x[-1] - level) * np.exp(-0.05))
    data = uq.Data(x, t, inputs={"u": u}, between="held")
    assert_equations(uq.sindy(data), {"x": {"x": -0.01, "u": 0.01}}, rtol=0.03)
