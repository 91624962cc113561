"""PySINDy on a one-dimensional field, with its threshold picked against the truth."""

import time
import warnings

import numpy as np
import pysindy as ps

THRESHOLDS = np.geomspace(1e-3, 3, 22)
NAMES = {"u_1": "u_x", "u_11": "u_xx", "u_111": "u_xxx", "u_1111": "u_xxxx", "uu_1": "u*u_x"}


def fit(field, form, seed=0, domains=1000, half_width=0.1):
    """One fit with the terms of PDE-FIND up to degree 3 and order 4, and the CPU seconds that it took."""
    np.random.seed(seed)  # PySINDy places its subdomains with the global generator.
    started = time.process_time()
    powers = ps.PolynomialLibrary(3, include_bias=False)
    if form == "weak":
        grid = np.stack(np.meshgrid(field.x, field.t, indexing="ij"), axis=-1)
        widths = [half_width * np.ptp(field.x), half_width * np.ptp(field.t)]
        library = ps.WeakPDELibrary(powers, 4, grid, include_bias=True, K=domains, H_xt=widths, p=6)
    else:
        library = ps.PDELibrary(powers, 4, field.x, include_bias=True)
    model = ps.SINDy(ps.STLSQ(0.05, alpha=1e-12), library)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.fit(field.values[0].T[..., None], t=field.t, feature_names=["u"])
    return model, time.process_time() - started


def best_errors(model, field, case):
    """The smallest coefficient errors at any threshold, scaled or not, that gives exactly the true terms."""
    library, u = model.feature_library, field.values[0].T[..., None]
    weak = isinstance(library, ps.WeakPDELibrary)
    target = library.convert_u_dot_integral(u) if weak else ps.FiniteDifference(axis=-2)(u, field.t)
    design, target = np.asarray(model.optimizer.Theta_), np.asarray(target).reshape(-1, 1)
    design, target = np.hsplit(np.linalg.qr(np.hstack([design, target]), mode="r"), [design.shape[1]])
    names = [NAMES.get(name, name) for name in model.get_feature_names()]
    found = []
    for scales in (np.ones(design.shape[1]), np.linalg.norm(design, axis=0) / np.linalg.norm(target)):
        for threshold in THRESHOLDS:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                xi = ps.STLSQ(threshold, alpha=1e-12).fit(design / scales, target).coef_[0] / scales
            found.append(case.errors({"u": {name: c for name, c in zip(names, xi, strict=True) if c}}))
    return min((errors for errors in found if errors is not None), key=max, default=None)
