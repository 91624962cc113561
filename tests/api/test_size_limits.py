"""Requests that would not fit in the stated memory are refused before any work."""

import numpy as np
import pytest

import uqsindy as uq


def decay(rows):
    t = np.linspace(0, 10, rows)
    return uq.Data(np.exp(-t), t)


@pytest.mark.parametrize(("entry", "most"), [(uq.fit, "793,650"), (uq.sindy, "1,328,903")])
def test_too_many_rows(entry, most):
    with pytest.raises(uq.ModelError, match=f"1,400,000 rows.*{most}.*8 GB"):
        entry(decay(1_400_000))


def test_too_many_draws_of_a_large_model():
    with pytest.raises(uq.ModelError, match="8 GB"):
        uq.fit(decay(50), uq.Polynomial(20), draws=400_000)
