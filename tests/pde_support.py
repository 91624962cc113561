"""Fields with known equations, made by closed forms or by SciPy and never by the package."""

from functools import cache

import numpy as np
from scipy import fft
from scipy.integrate import solve_ivp

import uqsindy as uq


def terms(equations):
    """The terms that are present, by equation."""
    table = equations.coefficients
    return {name: column[column != 0].to_dict() for name, column in table.items()}


def assert_equations(equations, truth, rtol):
    found = terms(equations)
    assert {name: set(each) for name, each in found.items()} == {name: set(each) for name, each in truth.items()}
    for name, each in truth.items():
        np.testing.assert_allclose([found[name][term] for term in each], list(each.values()), rtol=rtol)


def noisy(field, level, seed=0):
    rng = np.random.default_rng(seed)
    values = [u + level * u.std() * rng.standard_normal(u.shape) for u in field.values]
    return uq.Field(dict(zip(field.names, values, strict=True)), inputs=field.inputs, **field.grids)


def heat(amplitudes=(1, 1)):
    """u_t = 0.1 u_xx with the modes sin x and sin 3x."""
    t, x = np.linspace(0, 5, 50)[:, None], np.linspace(0, 2 * np.pi, 64, endpoint=False)
    u = amplitudes[0] * np.exp(-0.1 * t) * np.sin(x) + amplitudes[1] * np.exp(-0.9 * t) * np.sin(3 * x)
    return uq.Field(u, t=t, x=x)


BURGERS = {"u": {"u*u_x": -1, "u_xx": 0.1}}


def burgers(t=None, x=None):
    """A spreading hump, from the Cole-Hopf transform."""
    from scipy.special import erfc

    t, x = np.linspace(0, 10, 101) if t is None else t, np.linspace(-6, 10, 200) if x is None else x
    width, gain = np.sqrt(0.4 * (t[:, None] + 1)), np.expm1(5.0)
    u = 0.2 / np.sqrt(np.pi) * gain * np.exp(-((x / width) ** 2)) / width / (1 + gain * erfc(x / width) / 2)
    return uq.Field(u, t=t, x=x)


SKEWED = {"u": {"u_y": -0.5, "u_xx": 0.1, "u_xy": 0.08, "u_yy": 0.2}}


def skewed_diffusion():
    """Plane waves that drift and decay, in a window that is not periodic."""
    grids = {"t": np.linspace(0, 2, 24), "x": np.linspace(0, 5, 40), "y": np.linspace(0, 4, 32)}
    t, x, y = np.ix_(*grids.values())
    u = 0
    for a, b in [(1, 0), (0, 1.5), (2, 1), (1, -2), (3, 2), (-2.5, 1.5), (0.5, 3)]:
        u = u + np.exp(-(0.1 * a * a + 0.08 * a * b + 0.2 * b * b) * t) * np.cos(a * x + b * (y - 0.5 * t) + a * a)
    return uq.Field(u, **grids)


def _periodic(velocity, start, length, t, count, method="DOP853"):
    x = np.linspace(0, length, count, endpoint=False)
    k = 2 * np.pi * fft.rfftfreq(count, x[1])
    first = start(2 * np.pi * x / length)

    def d(u, order=1):
        return fft.irfft((1j * k) ** order * fft.rfft(u), count)

    def change(_, y):
        return np.ravel(velocity(d, *y.reshape(len(first), -1)))

    y = solve_ivp(change, t[[0, -1]], np.ravel(first), method, t, rtol=1e-9, atol=1e-10).y
    return uq.Field(dict(zip("uv", y.reshape(len(first), count, -1).swapaxes(1, 2), strict=False)), t=t, x=x)


def _waves(s):
    return np.sin(s) + 0.6 * np.cos(2 * s + 1) + 0.4 * np.sin(3 * s + 2)


CARRIED = {"u": {"v*u_x": -1}, "v": {"v_xx": 0.1}}
PREDATORS = {"u": {"u": 1, "u*v": -1, "u_xx": 0.1}, "v": {"v": -1, "u*v": 1, "v_xx": 0.5}}
SIVASHINSKY = {"u": {"u*u_x": -1, "u_xx": -1, "u_xxxx": -1}}
SCHRODINGER = {
    "u": {"v_xx": -0.5, "u**2*v": -1, "v**3": -1},
    "v": {"u_xx": 0.5, "u**3": 1, "u*v**2": 1},
}
_PERIODIC = {
    "carried": (lambda d, u, v: [-v * d(u), 0.1 * d(v, 2)], lambda s: [np.cos(s), 0.5 + 0.4 * _waves(s)], 2),
    "predators": (
        lambda d, u, v: [0.1 * d(u, 2) + u - u * v, 0.5 * d(v, 2) - v + u * v],
        lambda s: [1.2 + 0.5 * _waves(s), 1 + 0.4 * _waves(2 - s)],
        5,
    ),
    "porous": (lambda d, u: [0.05 * d(u**2, 2)], lambda s: [1.1 + 0.5 * _waves(s)], 2),
    "product": (lambda d, u: [0.1 * u * d(u, 2)], lambda s: [1.1 + 0.5 * _waves(s)], 2),
    "schrodinger": (
        lambda d, u, v: [-0.5 * d(v, 2) - (u**2 + v**2) * v, 0.5 * d(u, 2) + (u**2 + v**2) * u],
        lambda s: [0.5 + 0.6 * _waves(s), 0.4 * np.cos(s)],
        2,
    ),
}


@cache
def solved(name):
    """One of the fields above, or "sivashinsky"."""
    if name == "sivashinsky":
        return _periodic(
            lambda d, u: [-u * d(u) - d(u, 2) - d(u, 4)],
            lambda s: [_waves(s)],
            32,
            np.linspace(0, 30, 100),
            96,
            "LSODA",
        )
    velocity, start, end = _PERIODIC[name]
    return _periodic(velocity, start, 2 * np.pi, np.linspace(0, end, 70), 64)


def equations_for(field, truth):
    """The true equations, tied to the field's grid."""
    from uqsindy.library.field.library import resolve_field

    basis = resolve_field(uq.Terms([term for each in truth.values() for term in each]), field)
    return uq.Equations(
        basis, [[truth[state].get(name, 0) for state in basis.states] for name in basis.names], data=field
    )


TRANSPORT = {"r": {"v*r_x": -1, "r*v_x": -1}}


def wind(t, x):
    return 1 + 0.5 * np.sin(x - 0.7 * t) + 0.2 * np.cos(2 * x + t)


def transported(velocity=wind, t=None):
    """r_t = -(r v)_x on a ring, with the velocity v(t, x) as an input."""
    t, x = np.linspace(0, 3, 80) if t is None else t, np.linspace(0, 2 * np.pi, 128, endpoint=False)

    def change(time, r):
        return -fft.irfft(1j * np.arange(65) * fft.rfft(r * velocity(time, x)))

    r = solve_ivp(change, t[[0, -1]], 1.5 + 0.5 * _waves(x), "DOP853", t, rtol=1e-9, atol=1e-10).y.T
    return uq.Field({"r": r}, t=t, x=x, inputs={"v": velocity(t[:, None], x)})


def blanked(field, blank):
    values = dict(zip(field.names, np.where(blank, np.nan, field.values), strict=True))
    return uq.Field(values, inputs=field.inputs, **field.grids)
