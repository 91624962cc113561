import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import first_atlas, measure

import uqsindy as uq
from uqsindy.inference.charts.pieces import halves
from uqsindy.inference.charts.proposals import Proposal
from uqsindy.model.priors.switches import SwitchPrior
from uqsindy.search.subsets import LinearEvidence


@given(st.integers(0, 10**6))
def test_linear_evidence_and_its_moves_match_enumeration(seed):
    rng = np.random.default_rng(seed)
    design = rng.standard_normal((5, 5)) * 3
    target, probability = design[:, :2].sum(axis=1) + rng.standard_normal(5), rng.uniform(0.1, 0.9, 5)
    linear = LinearEvidence(np.c_[design, target], SwitchPrior(probability, np.zeros((5, 5))), np.zeros(5, bool))

    def exact(support):
        fit = stats.multivariate_normal.logpdf(target, cov=np.eye(5) + design[:, support] @ design[:, support].T)
        return fit + 2.5 * np.log(2 * np.pi) + stats.bernoulli.logpmf(support, probability).sum()

    here = linear.around(rng.random(5) < 0.5)
    assert here.evidence == pytest.approx(exact(here.support))
    for gain, support in here.best_moves(30):
        assert here.evidence + gain == pytest.approx(exact(support))
    best = max(map(np.array, itertools.product([False, True], repeat=5)), key=exact)
    assert (linear.best_supports([linear.pruned(), linear.required], 1)[0].support == best).all()


@pytest.fixture(scope="module")
def atlas():
    """Fourteen short logistic runs with a known sign, so that the charts bend, fold and have local blocks."""
    t = np.linspace(0, 3, 6)
    runs = [
        measure(lambda t, x: [x - x * x], [0.1 + 0.1 * i], t, 0, i) + np.random.default_rng(i).normal(0, 0.1, (6, 1))
        for i in range(14)
    ]
    known = uq.Known(signs={"1": "+"})
    model = uq.Model(uq.Data(runs, [t] * 14), prior=uq.Laplace(), known=known, noise="normal", process_noise=0)
    return first_atlas(model)


def test_a_charts_weight_is_its_jacobian_times_its_windows(atlas):
    chart, size = atlas.pieces[0].chart._replace(wall=np.zeros(1)), atlas.positions.size
    assert chart.bend.any() and chart.stretch.any() and atlas.positions.local.size == 14
    for z in 1.5 * np.random.default_rng(0).standard_normal((20, size)):
        up, down = (chart.apply(np, z + step * np.eye(size))[0] for step in (1e-6, -1e-6))
        # With no wall, a mirrored coefficient's two preimages share its mass evenly.
        assert chart.apply(np, z)[1] == pytest.approx(np.linalg.slogdet((up - down) / 2e-6)[1] - np.log(2), abs=1e-5)
        assert (chart.apply(np, z)[0][atlas.positions.signed] >= 0).all()


def test_the_windows_of_two_halves_sum_to_one(atlas):
    whole = atlas.pieces[0]
    with np.errstate(all="ignore"):
        parts = halves(atlas.density, whole, np.random.default_rng(0))
    z = np.random.default_rng(1).standard_normal((50, atlas.positions.size))
    shares = [
        np.exp(whole.chart._replace(cuts=part.chart.cuts).apply(np, z)[1] - whole.chart.apply(np, z)[1])
        for part in parts
    ]
    assert shares[0].min() < 0.1 < 0.9 < shares[0].max()
    np.testing.assert_allclose(sum(shares), 1)


@pytest.mark.parametrize("end", [2, 5, 9])
def test_draws_of_z_follow_their_stated_density(end):
    proposal = Proposal(
        SimpleNamespace(size=10, scales=[0, 1], roles={"sigma": [0]}, prior_scales=0, lead=6), 0.5, long_tails=True
    )
    ends = np.full(200_000, end)
    z = proposal.draw(np.random.default_rng(0), ends)
    # Reweighted to any lighter density, the draws must give that density's mass and moments.
    weights = np.exp(stats.norm.logpdf(z).sum(axis=1) - proposal.log_density(z, ends))
    values = weights[:, None] * np.column_stack([np.ones(len(z)), z**2])
    assert (abs(values.mean(axis=0) - 1) < 4.5 * stats.sem(values)).all()
    assert min(z[:, 0].std(), z[:, end - 1].std()) > 2
