"""The fields that the PDE benchmarks use: three public files, and two simulations made here."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import fft, io

import uqsindy as uq


@dataclass
class Case:
    values: dict
    grids: dict
    library: uq.PDELibrary
    truth: dict

    def noisy(self, level, seed):
        rng = np.random.default_rng(seed)
        values = {name: u + level * u.std() * rng.standard_normal(u.shape) for name, u in self.values.items()}
        return uq.Field(values, **self.grids)

    def errors(self, found):
        """Relative error of each true coefficient, or None unless `found` has exactly the true terms."""
        if any(found[name].keys() != terms.keys() for name, terms in self.truth.items()):
            return None
        return np.array([abs(found[e][term] / c - 1) for e, terms in self.truth.items() for term, c in terms.items()])


def terms_of(equations):
    names, states = equations.basis.names, equations.basis.states
    return {
        e: {n: c for n, c in zip(names, xi, strict=True) if c} for e, xi in zip(states, equations.xi.T, strict=True)
    }


def trials(case, level, seeds, **options):
    """The errors of the fits that found the true terms, the number of fits, and their median CPU seconds."""
    errors, seconds = [], []
    for seed in range(seeds if level else 1):
        field, started = case.noisy(level, seed), time.process_time()
        equations = uq.sindy(field, case.library, **options)
        seconds.append(time.process_time() - started)
        errors.append(case.errors(terms_of(equations)))
        del field, equations
    return [each for each in errors if each is not None], len(errors), np.median(seconds)


def percent(errors, summary):
    return f"{100 * np.median([summary(each) for each in errors]):.2g}%" if errors else "-"


FILES = {
    "burgers": {"u*u_x": -1, "u_xx": 0.1},
    "kdv": {"u*u_x": -6, "u_xxx": -1},
    "kuramoto_sivashinsky": {"u*u_x": -1, "u_xx": -1, "u_xxxx": -1},
}


def load(name, folder):
    if name not in FILES:
        return {"schrodinger": schrodinger, "reaction_diffusion": reaction_diffusion}[name]()
    file = io.loadmat(Path(folder) / f"{name}.mat")
    u, t = (file["uu"], file["tt"]) if "uu" in file else (file["usol"], file["t"])
    return Case({"u": u.real.T}, {"t": t.ravel(), "x": file["x"].ravel()}, uq.PDELibrary(3, 4), {"u": FILES[name]})


def integrate(u, rates, reaction, t, substeps):
    """Runge-Kutta with an integrating factor, for u_t = (Fourier multiplier `rates`) u + reaction(u)."""
    h = (t[1] - t[0]) / substeps
    half = np.exp(rates * h / 2)
    frames, v = [u], fft.fftn(u)

    def push(v):
        return h * fft.fftn(reaction(fft.ifftn(v)))

    for _ in t[1:]:
        for _ in range(substeps):
            a = push(v)
            b = push(half * (v + a / 2))
            c = push(half * v + b / 2)
            d = push(half * (half * v + c))
            v = half * (half * (v + a / 6) + (b + c) / 3) + d / 6
        frames.append(fft.ifftn(v))
    return np.array(frames)


def schrodinger():
    """The PDE-FIND paper's breather: i u_t + u_xx/2 + |u|²u = 0 on 512 x 501 points."""
    x, t = np.linspace(-5, 5, 512, endpoint=False), np.linspace(0, np.pi, 501)
    k = 2 * np.pi * fft.fftfreq(len(x), x[1] - x[0])
    u = integrate(2 / np.cosh(x) + 0j, -0.5j * k**2, lambda u: 1j * abs(u) ** 2 * u, t, 8)
    truth = {"u": {"v_xx": -0.5, "u**2*v": -1, "v**3": -1}, "v": {"u_xx": 0.5, "u**3": 1, "u*v**2": 1}}
    return Case({"u": u.real, "v": u.imag}, {"t": t, "x": x}, uq.PDELibrary(3, 3), truth)


def reaction_diffusion(n=256):
    """The PDE-FIND paper's spiral wave of a λ-ω system, on 256 x 256 x 201 points."""
    x, t = np.linspace(-10, 10, n, endpoint=False), np.linspace(0, 10, 201)
    k = 2 * np.pi * fft.fftfreq(n, x[1] - x[0])
    z = x[:, None] + 1j * x
    start = np.tanh(abs(z)) * np.exp(1j * (np.angle(z) - abs(z)))
    w = integrate(start, 1 - 0.1 * (k[:, None] ** 2 + k**2), lambda w: -(1 + 1j) * abs(w) ** 2 * w, t, 2)
    truth = {
        "u": {"u": 1, "u**3": -1, "u**2*v": 1, "u*v**2": -1, "v**3": 1, "u_xx": 0.1, "u_yy": 0.1},
        "v": {"v": 1, "u**3": -1, "u**2*v": -1, "u*v**2": -1, "v**3": -1, "v_xx": 0.1, "v_yy": 0.1},
    }
    return Case({"u": w.real, "v": w.imag}, {"t": t, "x": x, "y": x}, uq.PDELibrary(3, 2), truth)
