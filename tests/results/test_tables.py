"""Tables and the print-out, against summaries of the raw draws."""

import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import uqsindy as uq
from uqsindy.results.display.sections import Probability, estimate
from uqsindy.results.draws import rank_models


def raw(posterior, name):
    return posterior.idata["posterior"][name].stack(sample=("chain", "draw"))


@given(arrays(bool, st.tuples(st.integers(1, 30), st.integers(1, 5), st.integers(1, 3))))
def test_ranking_counts_each_distinct_model(included):
    ranking = rank_models(included)
    counts = Counter(draw.tobytes() for draw in included)
    assert [counts[support.tobytes()] for support in ranking.supports] == sorted(counts.values(), reverse=True)
    np.testing.assert_allclose(ranking.probabilities * len(included), sorted(counts.values(), reverse=True))
    np.testing.assert_array_equal(ranking.supports[ranking.rank_of_draw], included)


@given(st.floats(-12, 12), st.floats(-7, 1))
def test_printed_intervals_keep_their_width_at_any_scale(log_size, log_width):
    mean = 1.2345678 * 10**log_size
    half = mean * 10**log_width
    lower, upper = map(float, estimate(mean, mean - half, mean + half)[1].strip("[]").split(","))
    assert upper - lower == pytest.approx(2 * half, rel=0.35, abs=0)


def test_rounding_never_turns_doubt_into_certainty():
    assert [str(Probability(p)) for p in (0, 0.001, 0.5, 0.999, 1)] == [
        "0.00",
        "<0.01",
        "0.50",
        ">0.99",
        "1.00",
    ]


def test_tables_equal_the_raw_draws(pelts_fit):
    table, summary = pelts_fit.coefficients(0.8), pelts_fit.summary()
    for (equation, term), row in table.iterrows():
        values = raw(pelts_fit, "xi").sel(term=term, equation=equation).values
        present = raw(pelts_fit, "included").sel(term=term, equation=equation).values == 1
        assert row["probability"] == pelts_fit.inclusion.loc[term, equation] == present.mean()
        assert row["mean_all_models"] == pytest.approx(values.mean())
        assert summary.loc[f"xi[{term}, {equation}]", "mean"] == pytest.approx(values.mean())
        if present.any():
            assert row["upper_if_present"] == pytest.approx(np.quantile(values[present], 0.9))
            assert summary.loc[f"xi[{term}, {equation}]", "mean_if_present"] == pytest.approx(values[present].mean())


def test_printed_rows_equal_the_raw_draws(pelts_fit):
    rows = re.findall(r"^  (\w+)' +(\S+) +[<>]?([\d.]+) +(\S+) +\[(\S+), (\S+)\] +(\S+)$", str(pelts_fit), re.M)
    assert len(rows) == (pelts_fit.inclusion >= 0.01).sum().sum()
    for equation, term, probability, *figures in rows:
        values = raw(pelts_fit, "xi").sel(term=term, equation=equation).values
        present = values[values != 0]
        expected = [present.mean(), *np.quantile(present, [0.05, 0.95]), values.mean()]
        np.testing.assert_allclose(np.array(figures, dtype=float), expected, rtol=0.006)
        assert float(probability) == pytest.approx(len(present) / len(values), abs=0.01)


@pytest.fixture(scope="module")
def three_rivals(from_draws, decay_data):
    """x' = -0.5 x in 45% of draws, x' = -0.7 x + 0.2 in 30%, and x' = -0.3 x² in 25%."""
    which = np.repeat([0, 1, 2], [180, 120, 100])
    terms = {"x": [-0.5, -0.7, 0], "1": [0, 0.2, 0], "x**2": [0, 0, -0.3]}
    model = uq.Model(decay_data(), noise="normal")
    return from_draws(model, {("x", term): np.take(values, which) for term, values in terms.items()})


def test_equations_average_only_the_best_models_draws(three_rivals):
    assert three_rivals.equations.coefficients["x"].to_dict() == {"1": 0, "x": -0.5, "x**2": 0}
    assert str(three_rivals.to_sympy()["x"]) == "-0.5*x"
    assert three_rivals.models().values.tolist() == [[0.45, 1, "x"], [0.3, 2, "1, x"], [0.25, 1, "x**2"]]
    assert len(three_rivals.models(top=2)) == 2


def test_print_out_says_when_the_best_model_is_one_of_several(three_rivals):
    text = str(three_rivals)
    assert "only one of several: it takes 3 models" in text
    assert re.search(r"0\.25 +x' gains x\*\*2 and loses x\n", text)


def test_no_dynamics_and_an_unreliable_verdict_are_said_plainly(from_draws, decay_data):
    empty = from_draws(uq.Model(decay_data(), noise="normal"), {})
    text = str(uq.Posterior(empty.model, empty.idata, ["Draw <more> & more."], reliable=False))
    assert "x' = 0\n" in text and "It has no terms" in text
    assert "NOT reliable" in text.split("\n\n")[0] and "- Draw <more> & more." in text


def test_notebook_view_keeps_text_as_text(three_rivals):
    page = uq.Posterior(three_rivals.model, three_rivals.idata, ["<b>dose</b> & $x$"])._repr_html_()
    assert "&lt;b&gt;dose&lt;/b&gt; &amp; $x$" in page and "<b>" not in page


def test_shared_coefficients_are_recovered_and_fixed_terms_marked(from_draws):
    t = np.linspace(0, 1, 10)
    known = uq.Known(equations={"x": "-(fast + slow)*x", "y": "fast*x + 2"})
    model = uq.Model(uq.Data(np.c_[np.exp(-t), t], t), uq.Polynomial(1), known=known, noise="normal")
    fast, slow = np.linspace(1, 2, 400), np.linspace(3e-5, 4e-5, 400)
    posterior = from_draws(model, {("x", "x"): -fast - slow, ("y", "x"): fast, ("y", "1"): 2})
    shared = posterior.sample["shared_coefficient"]
    np.testing.assert_allclose(shared.sel(shared="slow").values.ravel(), slow, rtol=1e-9)
    assert posterior.summary().loc["shared_coefficient[fast]", "mean"] == pytest.approx(1.5)
    assert re.search(r"slow +1\.00 +3\.5e-5", str(posterior))
    assert re.search(r"y' +1 +fixed +2 ", str(posterior))
    assert re.search(r"start of x +1 +fixed", str(posterior))
