"""The samples of an input show what it does between them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import uqsindy as uq
from uqsindy.data.inputs import choose_between
from uqsindy.data.runs import input_rules

T = np.arange(200.0)
SQUARE = np.sign(np.sin(T / 5 + 0.1))


def signals(seed):
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=len(T))
    band = np.sin(np.outer(T, np.linspace(0.05, 2, 40)) + rng.uniform(0, 7, 40)).sum(axis=1)
    return {
        "held": [SQUARE, SQUARE + 0.002 * noise, T > 50, T == 50, noise > 0, np.repeat(noise[:100], 2)],
        "linear": [noise, noise.cumsum(), 0.1 * T, 0 * T, abs(T % 20 - 10), np.clip(abs(T % 40 - 20), 8, 12)],
        "smooth": [np.sin(T), np.exp(-((T - 50) ** 2) / 20), band, band + 0.05 * noise],
    }


@given(st.integers(0, 1000), st.floats(1e-6, 1e6), st.floats(1e-6, 1e6))
def test_each_kind_is_recognised_in_any_units(seed, time_unit, unit):
    for rule, examples in signals(seed).items():
        assert {choose_between([time_unit * (T + 1900)], [unit * (u + 20.0)]) for u in examples} == {rule}


def test_uneven_unsorted_times_and_runs_are_judged_together():
    t = np.random.default_rng(0).uniform(0, 20, 100)
    assert choose_between([t, t], [np.sin(t), 5 + 0 * t]) == "smooth"
    assert choose_between([T, T], [0 * T, 1 + 0 * T]) == "linear"


def test_a_jump_stated_by_two_rows_is_no_sign_of_holding():
    t = np.concatenate([np.arange(6.0) + 5 * tooth for tooth in range(8)])
    assert choose_between([t], [np.tile(np.arange(6.0), 8)]) == "linear"


@pytest.mark.parametrize(("truth", "rule"), [(SQUARE, "held"), (abs(T - 90), "linear"), (np.sin(T / 3), "smooth")])
def test_blanks_are_filled_by_the_rule(truth, rule):
    data = uq.Data(T, T, inputs={"u": np.where(np.isin(T, [15, 46, 130]), np.nan, truth)})
    assert data.between == {"u": rule}
    assert_allclose(data.runs[0].inputs[:, 0], truth, atol=2e-3)


def test_a_held_input_needs_only_its_changes():
    data = uq.Data(T[:5], T[:5], inputs={"u": [0, None, 3, None, None]}, between={"u": "held"})
    assert_allclose(data.runs[0].inputs[:, 0], [0, 0, 3, 3, 3])


def test_the_rule_is_told_for_inputs_that_change():
    assert input_rules(uq.Data(T, T, inputs={"u": SQUARE, "level": 3})) == ["Between samples, the input u is held."]
    assert input_rules(uq.Data(T, T, inputs={"level": 3})) == input_rules(uq.Data(T, T)) == []
