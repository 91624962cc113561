"""The prior half of the model: from free parameters to Ξ, each run's x0 and the noise scales."""

from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import numpyro

from ...numerics.compiled import Module
from .sites import Block, Site
from .slabs import PERCENT, Magnitude, slab_distribution
from .switches import Switches, SwitchPrior
from .variation import Variation


class Values(NamedTuple):
    """What a likelihood needs, in the user's units. The last three are for the unknowns that vary between runs."""

    xi: Any
    parameters: Any
    x0: Any
    sigma: Any
    process_noise: Any
    correlation_time: Any
    white_ratio: Any
    population: Any = np.zeros(0)
    run_sd: Any = np.zeros(0)
    run_values: Any = np.zeros((0, 0))

    @property
    def correlated_share(self) -> Any:
        """Of the variance of each column's noise."""
        return 1 / (1 + self.white_ratio**2)


@cache
def _in_percent(name: str, count: int) -> Site:
    return Site(name, np.zeros(count), np.array(PERCENT))


class Coefficients(Module):
    """Ξ = offset + matrix @ free. The free vector holds, in this order:

    - `own`: those with a prior of their own;
    - the sites `spike` and `signed_spike`, which a relaxed spike adds to every slab;
    - the sites `slab` and `signed_slab`, times the site `switches` if there is one.
    """

    offset: Any
    matrix: Any
    own: Block
    hyper: Block
    switches: SwitchPrior | None
    slab: str = eqx.field(static=True)
    unsigned: int = eqx.field(static=True)
    signed: int = eqx.field(static=True)
    relaxed: bool = eqx.field(static=True)

    def sites(self, kind: str) -> list[Site]:
        counts = {kind: self.unsigned, f"signed_{kind}": self.signed} if kind == "slab" or self.relaxed else {}
        return [_in_percent(name, count) for name, count in counts.items() if count]

    def sample(self) -> dict[str, Any]:
        values = {site.name: site.sample() for site in (*self.hyper.sites, *self.own.sites)}
        slab = slab_distribution(self.slab, self.hyper.assemble(jnp, values))
        for site in (*self.sites("spike"), *self.sites("slab")):
            law = slab.expand(site.centre.shape)
            law = Magnitude(law) if site.name.startswith("signed") else law
            values[site.name] = jnp.asarray(numpyro.sample(site.name, law.to_event()))
        if self.switches is not None:
            values["switches"] = numpyro.sample("switches", Switches(self.switches))
        return values

    def free(self, xp: Any, values: Mapping[str, Any]) -> Any:
        parts = [values[site.name] for site in (*self.own.sites, *self.sites("spike"))]
        if slabs := [values[site.name] for site in self.sites("slab")]:
            parts.append(xp.concatenate(slabs, axis=-1) * values.get("switches", 1))
        return xp.concatenate(parts, axis=-1) if parts else np.zeros(0)

    def assemble(self, xp: Any, values: Mapping[str, Any]) -> Any:
        free = self.free(xp, values)
        return xp.asarray(self.offset) + (free @ self.matrix.T).reshape(*free.shape[:-1], *self.offset.shape)


class Unknowns(Module):
    """Every unknown of the model, as NumPyro sites and as one standardised vector θ."""

    coefficients: Coefficients
    parameters: Block
    x0: Block
    sigma: Block
    process_noise: Block
    correlation_time: Block
    white_ratio: Block
    variation: Variation | None = None

    BLOCKS: ClassVar[tuple[str, ...]] = Values._fields[1:-3]

    @property
    def blocks(self) -> list[Block]:
        return [getattr(self, name) for name in self.BLOCKS]

    def sites(self) -> dict[str, list[Site]]:
        """The sites by their role, in θ's order."""
        by_run = [] if self.variation is None else list(self.variation.sites())
        return {
            "hyper": list(self.coefficients.hyper.sites),
            "run_spread": by_run[:1],
            "sigma": list(self.sigma.sites),
            "process_noise": list(self.process_noise.sites),
            "correlation": [*self.correlation_time.sites, *self.white_ratio.sites],
            "parameters": list(self.parameters.sites),
            "own": list(self.coefficients.own.sites),
            "spike": self.coefficients.sites("spike"),
            "slab": self.coefficients.sites("slab"),
            "x0": list(self.x0.sites),
            "run_deviation": by_run[1:],
        }

    def positions(self) -> list[tuple[str, Site, slice]]:
        """Each site with its role and its stretch of θ."""
        placed, start = [], 0
        for role, sites in self.sites().items():
            for site in sites:
                placed.append((role, site, slice(start, start + site.centre.size)))
                start += site.centre.size
        return placed

    def sample(self) -> Values:
        values = self.coefficients.sample()
        for block in self.blocks:
            values |= {site.name: site.sample() for site in block.sites}
        if self.variation is not None:
            values |= {site.name: site.sample() for site in self.variation.sites()}
        return self.assemble(jnp, values)

    def constrain(self, xp: Any, theta: Any, switches: Any) -> tuple[dict[str, Any], Any]:
        """Each site's value for θ (..., parameter), and the log Jacobian of that map summed over all."""
        pairs = {site.name: site.constrain(xp, theta[..., where]) for _, site, where in self.positions()}
        values = {name: value for name, (value, _) in pairs.items()}
        if self.coefficients.switches is not None:
            values["switches"] = switches
        return values, sum(log_slope.sum() for _, log_slope in pairs.values())

    def assemble(self, xp: Any, values: Mapping[str, Any]) -> Values:
        shared = Values(self.coefficients.assemble(xp, values), *(each.assemble(xp, values) for each in self.blocks))
        if (variation := self.variation) is None:
            return shared
        population = variation.from_inner(shared.parameters) + self.coefficients.free(xp, values) @ variation.reader.T
        run_sd = variation.spread(xp, values["run_spread"])
        if "switches" in values:  # An absent term is absent from every run.
            run_sd = run_sd * (1 - (np.ones(variation.switched.shape[1]) - values["switches"]) @ variation.switched.T)
        by_run = variation.moved(xp, population[..., None, :], run_sd[..., None, :] * values["run_deviation"])
        return shared._replace(population=population, run_sd=run_sd, run_values=by_run)

    def law_by_run(self, xp: Any, values: Values) -> tuple[Any, Any] | None:
        """Each run's Ξ (..., run, term, equation) and inner parameters, or None if the runs share them."""
        if self.variation is None:
            return None
        change = values.run_values - values.population[..., None, :]
        return self.variation.law(xp, values.xi[..., None, :, :], values.parameters[..., None, :], change)

    def values(self, theta: np.ndarray, switches: Any = 1) -> Values:
        """The user's quantities for θ (..., parameter), in NumPy."""
        values = self.assemble(np, self.constrain(np, theta, switches)[0])
        pairs = zip(values, (2, *(block.known.ndim for block in self.blocks), 1, 1, 2), strict=True)
        return Values(*(np.broadcast_to(value, theta.shape[:-1] + value.shape[-rank:]) for value, rank in pairs))

    def place(self, theta: np.ndarray, **quantities: Any) -> np.ndarray:
        """θ with whole quantities, such as `x0` or `sigma`, set to values in the user's units."""
        values: dict[str, np.ndarray] = {}
        for name, whole in quantities.items():
            values |= getattr(self, name).split(whole)
        theta = theta.copy()
        for _, site, where in self.positions():
            if site.name in values:
                theta[where] = site.unconstrain(values[site.name])
        return theta
