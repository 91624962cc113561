"""The evidence for patterns of gates, against the density of a multivariate normal."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

from uqsindy.neural.gates import OPEN_CHANCE, SIZES, Setting, weigh_patterns


@given(st.integers(0, 1000))
def test_patterns_have_the_evidence_of_their_normal_model(seed):
    rng = np.random.default_rng(seed)
    library, target = rng.standard_normal((12, 2)), 3 * rng.standard_normal(12)
    columns = {equation: rng.standard_normal((12, 3)) for equation in (0, 2)}
    options = [Setting((0,), np.array([1.0, 0.1, 0])), Setting((0, 1), np.array([0.3, 0.3, 1]))]

    def evidence(sds):
        every = np.hstack([np.eye(12), library, *(columns[equation] * sd for equation, sd in sds.items())])
        return stats.multivariate_normal(cov=every @ every.T).logpdf(target) + 6 * np.log(2 * np.pi)

    patterns = weigh_patterns(library, columns, target, dict.fromkeys(columns, options))
    assert [list(pattern.gates) for pattern in patterns] == [[], [2], [0], [0, 2]]
    for pattern in patterns:
        assert pattern.evidence == pytest.approx(evidence({e: gate.sd for e, gate in pattern.gates.items()}))
    each = [evidence({2: size * option.sd}) for option in options for size in SIZES]
    expected = logsumexp(each) + np.log(OPEN_CHANCE * (1 - OPEN_CHANCE) / len(each))
    assert patterns[1].evidence + patterns[1].log_weight == pytest.approx(expected)
