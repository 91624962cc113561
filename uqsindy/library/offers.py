"""The families of terms that a growing library may take in, and the prior odds that each term pays."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from .domains import finite_everywhere
from .expressions import Expression, Symbol, evaluate, factors_of, multiply, name_of, rename
from .parsing import parse

# By degree, how many powers of one variable and how many mixed products an equation is expected to hold, and the
# most probable that one of them may be. Up to the cubic, that is the term's probability in a `Polynomial`.
_MONOMIALS = ((0.5, 0, 0.5), (1, 0, 0.5), (0.3, 0.3, 0.12), (0.12, 0.12, 0.056), (0.01, 0.01, 0.01), (0.005, 0, 0.005))
# The products of a shape with a state have, between them, this share of the probability of the shape alone.
_PRODUCT_SHARE = 0.6
# Beyond this many variables, products and high powers are too many to screen and too improbable to win.
FEW_VARIABLES = 5
# An input with fewer distinct values than this has no shape that a quadratic lacks.
_LEAST_VALUES = 4
# A variable is less likely to be an angle if it would be in degrees, or stays positive and within one turn.
_DEGREES, _ONE_SIDED, _MOST_TURN = 0.1, 0.25, 500
_POWERS = "higher powers"

Variables = Mapping[str, np.ndarray]


class Unknown(NamedTuple):
    """An unknown inside a term. It is normal, or its logarithm is, and is screened at `cells` values."""

    name: str
    centre: float
    spread: float
    cells: int
    positive: bool = True

    def value(self, theta: np.ndarray) -> np.ndarray:
        """The unknown at `theta` prior sds from its centre."""
        return self.centre * np.exp(self.spread * theta) if self.positive else self.centre + self.spread * theta

    @property
    def log_spread(self) -> float:
        """The prior sd of its logarithm. That of an unknown which may have either sign counts as one."""
        return self.spread if self.positive else 1.0

    @property
    def prior(self) -> dict[str, str | float]:
        family, loc = ("LogNormal", np.log(self.centre)) if self.positive else ("Normal", self.centre)
        return {"family": family, "loc": float(loc), "scale": float(self.spread)}


class _Form(NamedTuple):
    """A function of z, and how often an equation is expected to hold it, of whichever variable."""

    family: str
    text: str
    expected: float
    unknowns: tuple[Unknown, ...] = ()
    # Forms with the same twin differ by a constant, as a rising and a falling Hill function do.
    twin: str = ""
    # Whether it is offered times a variable, and times its own, which may give a term that is on offer already.
    products: bool = True
    itself: bool = True


@dataclass(frozen=True, eq=False)
class Shape:
    """A function of the variables. Its unknowns are named as "?K", which no variable can be."""

    family: str
    term: Expression
    unknowns: tuple[Unknown, ...] = ()
    variable: str = ""
    twin: str = ""

    @cached_property
    def _finite(self) -> Expression:
        return finite_everywhere(self.term)

    def value(self, variables: Variables, inner: Iterable[np.ndarray]) -> np.ndarray:
        """The shape, with each of its unknowns so many prior sds from its centre."""
        unknowns = {f"?{each.name}": each.value(theta) for each, theta in zip(self.unknowns, inner, strict=True)}
        value = evaluate(self._finite, np, {**variables, **unknowns})
        return value if np.ndim(value) else np.full(np.shape(next(iter(variables.values()))), float(value))


@dataclass(frozen=True, eq=False)
class Offer:
    """A shape, alone or times the variable `factor`, with its prior probability of being in one equation."""

    shape: Shape
    factor: str | None
    probability: float

    @cached_property
    def term(self) -> Expression:
        return multiply([*[(Symbol(self.factor or ""), 1)] * bool(self.factor), (self.shape.term, 1)])

    @cached_property
    def name(self) -> str:
        return name_of(self.term)

    @property
    def is_cubic(self) -> bool:
        return self.shape.family == _POWERS and sum(exponent for _, exponent in factors_of(self.term)) == 3

    @property
    def twin(self) -> str:
        """A name that it shares with any offer that differs from it by a constant or by its factor."""
        return f"{self.shape.twin} {self.shape.variable} {self.factor}" if self.shape.twin else self.name

    def value(self, variables: Variables, inner: Iterable[np.ndarray]) -> np.ndarray:
        value = self.shape.value(variables, inner)
        return value if self.factor is None else value * variables[self.factor]

    def size(self, variables: Variables) -> float:
        """How much the term varies, as the default prior measures that."""
        if self.shape.family == _POWERS:
            centred = self.value({name: values - values.mean() for name, values in variables.items()}, ())
            return float(np.sqrt(np.mean(centred**2))) or 1.0
        return float(self.value(variables, np.zeros(len(self.shape.unknowns))).std()) or 1.0


def offers(values: Variables, hidden: Sequence[str] = (), discrete: bool = False) -> list[Offer]:
    """Every term that suits variables with these values. Each form shares its probability among its terms.

    A `discrete` record has nothing between its rows, so it may jump across a sine.
    """
    names = list(values)
    arguments = [name for name in names if name not in hidden and len(np.unique(values[name])) >= _LEAST_VALUES]
    factors = names if len(names) <= FEW_VARIABLES else []
    pairs = list(itertools.combinations(arguments, 2))
    found = list(_monomials(names))

    def add(form: _Form, variables: Sequence[str], choices: int) -> None:
        slots = dict(zip("zw", variables, strict=False)) | {each.name: f"?{each.name}" for each in form.unknowns}
        shape = Shape(form.family, rename(_parsed(form.text), slots), form.unknowns, variables[0], form.twin)
        found.append(Offer(shape, None, form.expected / choices))
        for factor in factors if form.products else []:
            if (factor,) != variables or form.itself:
                found.append(Offer(shape, factor, _PRODUCT_SHARE * form.expected / choices / len(factors)))

    for name in arguments:
        z = values[name]
        for form in (*_waves(np.sort(z) if discrete else z), *_roots(z), *_saturations(z)):
            add(form, (name,), len(arguments))
    for pair in pairs:
        for form in _of_pairs(*(values[name] for name in pair)):
            add(form, pair, len(pairs))
    return found


_parsed = cache(parse)


def _monomials(names: Sequence[str]) -> Iterator[Offer]:
    for degree, (pure, mixed, most) in enumerate(_MONOMIALS):
        powers = list(dict.fromkeys((name,) * degree for name in names))
        wanted = mixed and (degree <= 3 or len(names) <= FEW_VARIABLES)
        every = itertools.combinations_with_replacement(names, degree) if wanted else []
        for expected, chosen in ((pure, powers), (mixed, [each for each in every if each not in powers])):
            for factors in chosen:
                shape = Shape(_POWERS, multiply((Symbol(name), 1) for name in factors))
                yield Offer(shape, None, min(expected / len(chosen), most))


def _angle(z: np.ndarray, text: str) -> tuple[str, float] | None:
    """z in radians, and how plausible an angle it is, if it turns far enough and the record can follow a sine."""
    for spelled, unit, plausibility in ((text, 1.0, 1.0), (f"pi*({text})/180", np.pi / 180, _DEGREES)):
        if 0.5 < (turn := unit * np.ptp(z)) < _MOST_TURN and unit * np.quantile(np.abs(np.diff(z)), 0.9) < 1.5:
            return spelled, plausibility * (_ONE_SIDED if is_amount(z) and turn < 2 * np.pi else 1)
    return None


def _waves(z: np.ndarray) -> Iterator[_Form]:
    if found := _angle(z, "z"):
        angle, plausibility = found
        yield _Form("sines", f"sin({angle})", 0.06 * plausibility)
        yield _Form("sines", f"cos({angle})", 0.025 * plausibility)
        yield _Form("sines", f"sin({angle})*cos({angle})", 0.01 * plausibility, products=False)
        yield _Form("sines", f"sin({angle})**2", 0.003 * plausibility, products=False)


def _of_pairs(z: np.ndarray, w: np.ndarray) -> Iterator[_Form]:
    if found := _angle(z - w, "z - w"):
        angle, plausibility = found
        yield _Form("sines", f"sin({angle})", 0.03 * plausibility)
        yield _Form("sines", f"cos({angle})", 0.006 * plausibility)
    for above, below, values in (("z", "w", w), ("w", "z", z)):
        if _is_clear_of_zero(values):
            yield _Form("ratios", f"{above}**2/{below}", 0.004, products=False)
    if is_amount(z) and is_amount(w) and _is_clear_of_zero(z + w):
        yield _Form("ratios", "z*w/(z + w)", 0.008, products=False)
    for text, gap in (("z - w", z - w), ("w - z", w - z)):
        if gap.min() > 0 and min(z.min(), w.min()) >= 0:
            yield _Form("roots", f"sqrt({text})", 0.005, products=False)


def is_amount(z: np.ndarray) -> bool:
    """Whether z is never negative, but for the error of a fit that follows it down to zero."""
    return bool(np.quantile(z, 0.05) > -0.03 * z.max() and z.min() > -0.15 * z.max())


def _is_clear_of_zero(z: np.ndarray) -> bool:
    return bool(z.min() > 1e-3 * z.max())


def _roots(z: np.ndarray) -> Iterator[_Form]:
    if is_amount(z):
        # A change of unit adds a constant to a logarithm. One that would dwarf its variation is taken out.
        decades = round(float(np.log10(np.abs(z).mean())))
        ratio = "z" if abs(decades) <= 2 else f"z/{10.0**decades}"
        yield _Form("logarithms", f"z*log({ratio})", 0.04, products=False)
        yield _Form("roots", "sqrt(z)", 0.04)
        power = f"(z/{10.0**decades})**n" if decades else "z**n"
        yield _Form("roots", power, 0.008, (Unknown("n", 1.0, 0.7, 9),), itself=False)
        if _is_clear_of_zero(z):
            yield _Form("logarithms", f"log({ratio})", 0.008, itself=False)
            yield _Form("ratios", "1/z", 0.015, itself=False)
    elif not is_amount(-z):
        yield _Form("signs", "z*abs(z)", 0.04, products=False)
        yield _Form("signs", "sign(z)", 0.015, itself=False)
        yield _Form("signs", "abs(z)", 0.005, itself=False)


def _saturations(z: np.ndarray) -> Iterator[_Form]:
    reach, width = np.abs(z).max(), np.ptp(z)
    yield _Form("exponentials", "exp(-z/K)", 0.012, (Unknown("K", reach / (2.5 if is_amount(z) else 1.5), 0.7, 7),))
    yield _Form("exponentials", "exp(z/K)", 0.008, (Unknown("K", reach / 1.5, 0.6, 9),))
    step = Unknown("m", z.min() + width / 2, width / 3, 11, False), Unknown("K", width / 8, 0.7, 4)
    yield _Form("logistic steps", "1/(1 + exp((m - z)/K))", 0.01, step, "logistic")
    yield _Form("logistic steps", "1/(1 + exp((z - m)/K))", 0.003, step, "logistic")
    if not is_amount(z):
        yield _Form("logistic steps", "tanh(z/K)", 0.012, (Unknown("K", reach / 3, 1.0, 9),))
        return
    middle = float(np.sqrt(max(z.min(), reach / 10) * reach))
    half, steep = (Unknown("K", middle, 1.3, 9),), (Unknown("K", middle, 0.9, 11),)
    yield _Form("Michaelis-Menten", "z/(K + z)", 0.08, half, "1", itself=False)
    yield _Form("Michaelis-Menten", "K/(K + z)", 0.015, half, "1", itself=False)
    yield _Form("Hill functions", "z**2/(K**2 + z**2)", 0.025, steep, "2")
    yield _Form("Hill functions", "K**2/(K**2 + z**2)", 0.025, steep, "2", itself=False)
    yield _Form("Hill functions", "z/(K**2 + z**2)", 0.01, steep, itself=False)
    hill = Unknown("K", middle, 0.9, 13), Unknown("n", 3.5, 0.45, 3)
    yield _Form("Hill functions", "(z/K)**n/(1 + (z/K)**n)", 0.015, hill, "n")
    yield _Form("Hill functions", "1/(1 + (z/K)**n)", 0.015, hill, "n")
