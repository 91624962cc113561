import numpy as np
import pytest
import sympy
from pde_support import heat, skewed_diffusion

import uqsindy as uq
from uqsindy.library.expressions import evaluate
from uqsindy.library.field.algebra import Jet, unbiased
from uqsindy.library.field.library import FieldBasis, resolve_field


def two_fields():
    field = skewed_diffusion()
    return uq.Field({"u": field.values[0], "v": -field.values[0]}, **field.grids)


def test_names():
    plain = ("1", "u", "u**2", "u_x", "u*u_x", "u**2*u_x", "u_xx")
    assert resolve_field(uq.PDELibrary(2, 2), heat()).names == (
        *plain,
        "u*u_xx",
        "u**2*u_xx",
        "u*u_xx + u_x**2",
    )
    assert resolve_field(uq.PDELibrary(2, 2, products=False), heat()).names == (*plain, "u*u_xx + u_x**2")
    assert resolve_field(uq.PDELibrary(0, 2), skewed_diffusion()).names == (
        "1",
        "u_x",
        "u_y",
        "u_xx",
        "u_xy",
        "u_yy",
    )


@pytest.mark.parametrize("products", [True, False])
def test_terms_are_linearly_independent(products):
    basis = resolve_field(uq.PDELibrary(3, 2, products), two_fields())
    values = dict(zip(basis.jets, np.random.default_rng(0).normal(size=(len(basis.jets), 1000)), strict=True))
    design = np.array([evaluate(term, np, values) + np.zeros(1000) for term in basis.terms])
    assert np.linalg.matrix_rank(design) == len(basis.names)


def test_each_divergence_equals_its_term_by_sympys_product_rule():
    basis = resolve_field(uq.PDELibrary(2, 3), two_fields())
    x, y = sympy.symbols("x y")
    fields = [sympy.Function(name)(x, y) for name in basis.states]
    values = {name: fields[jet.field].diff((x, jet.orders[0]), (y, jet.orders[1])) for name, jet in basis.jets.items()}
    by_name = dict(zip(basis.names, basis.divergences, strict=True))
    assert by_name["u*u_x"] and not by_name["v*u_x"] and not by_name["u*u_xx"]
    for term, divergence in zip(basis.terms, basis.divergences, strict=True):
        if divergence:
            flux = sympy.Mul(*(fields[jet.field] for jet in divergence.flux))
            derivative = flux.diff((x, divergence.orders[0]), (y, divergence.orders[1]))
            assert sympy.expand(sympy.nsimplify(divergence.weight) * derivative - evaluate(term, sympy, values)) == 0


def test_wick_ordering_removes_the_bias_of_correlated_noise():
    jets, clean, covariance = (
        [Jet(0, (0,)), Jet(0, (2,))],
        np.array([0.7, -1.2]),
        np.array([[1, -1.5], [-1.5, 4]]),
    )
    nodes, weights = np.polynomial.hermite_e.hermegauss(5)
    noise = np.tensordot(np.linalg.cholesky(covariance), np.meshgrid(nodes, nodes), 1)
    values = dict(zip(jets, clean[:, None, None] + noise, strict=True))
    poly = unbiased((jets[0],) * 3 + (jets[1],), lambda a, b: covariance[jets.index(a), jets.index(b)])
    estimate = sum(weight * np.prod([values[jet] for jet in monomial], axis=0) for monomial, weight in poly.items())
    assert weights @ estimate @ weights / weights.sum() ** 2 == pytest.approx(clean[0] ** 3 * clean[1])


def test_storage_keeps_the_weak_forms():
    basis = resolve_field(uq.PDELibrary(3, 4), heat())
    assert FieldBasis.from_dict(basis.to_dict()).divergences == basis.divergences


def test_bad_libraries_are_refused():
    with pytest.raises(uq.ModelError, match="order"):
        uq.PDELibrary(2, 9)
    with pytest.raises(uq.ModelError, match="order"):
        uq.PDELibrary(2, False)
    with pytest.raises(uq.ModelError, match="u_y"):
        resolve_field(uq.Terms(["u_y"]), heat())
    with pytest.raises(uq.ModelError, match="limit"):
        resolve_field(uq.PDELibrary(5, 4), two_fields())
