"""A model in words and numbers."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .priors.sites import Block, Site
from .priors.stated import SpikeSlab

if TYPE_CHECKING:
    from .model import Model


def describe(model: "Model") -> str:
    unknowns, states = model.space.unknowns, model.basis.states
    lines = [f"Model of {', '.join(states)}", f"  Likelihood: {_likelihood(model)}"]
    lines += [f"  Noise: {model.noise} ({model.noise_note})", f"  Prior: {model.prior}", *_coefficients(model)]
    if model.inclusion_threshold:
        lines.append(f"  A term counts as included above {model.inclusion_threshold:.0%} of its equation's rate.")
    lines += _priors("x0", unknowns.x0, states) + _priors("sigma", unknowns.sigma, states)
    lines += _priors("process noise", unknowns.process_noise, states)
    return "\n".join(lines + _priors("parameter", unknowns.parameters, model.basis.parameters))


def _likelihood(model: "Model") -> str:
    if model.system is not None:
        return f"linear regression in the {model.form} form, {model.system.target.shape[1]} rows"
    steps = model.choices.steps[~model.grid.opens]
    count = f"{steps.min()}" + f" to {steps.max()}" * bool(np.ptp(steps))
    kind = "ODE with process noise" if model.process_noise else "exact ODE"
    return f"{kind}, by {'Kvaerno5' if model.choices.stiff else 'Tsit5'} with {count} steps between rows"


def _coefficients(model: "Model") -> list[str]:
    prior, structure = model.coefficient_prior, model.structure
    width = max(map(len, structure.names), default=0)
    lines = []
    for i, name in enumerate(structure.names):
        text = f"scale {prior.scale[i]:<10.3g}"
        if isinstance(model.prior, SpikeSlab):
            text += f"inclusion {prior.probability[i]:<8.3g}"
        text += {-1: "negative", 0: "", 1: "positive"}[structure.sign[i]]
        if i in structure.encoded_priors:
            text = _law(structure.encoded_priors[i])
        lines.append(f"    {name:<{width}}  {text}".rstrip())
    return lines


def _priors(title: str, quantity: Block, names: Any) -> list[str]:
    sites = {
        column: _site(site, i)
        for site, columns in zip(quantity.sites, quantity.columns, strict=True)
        for i, column in enumerate(columns)
    }
    known = np.atleast_2d(quantity.known).T
    fixed = {i: ", ".join(f"{v:.3g}" for v in values) for i, values in enumerate(known) if np.isfinite(values).all()}
    texts = {i: f"= {text}" for i, text in fixed.items()} | {i: f"~ {text}" for i, text in sites.items()}
    return [f"  {title}[{names[i]}] {text}" for i, text in sorted(texts.items())]


def _site(site: Site, column: int) -> str:
    if site.law is not None:
        return _law(json.loads(site.law))
    centre, spread = (np.atleast_2d(values)[0, column] for values in (site.centre, site.spread))
    if site.lower is None:
        return f"Normal({centre:.3g}, {spread:.3g})"
    floor = np.broadcast_to(site.lower, site.centre.shape[-1])[column]
    return f"{floor:.2g} + " * bool(floor) + f"LogNormal({centre:.3g}, {spread:.3g})"


def _law(encoded: Mapping[str, Any]) -> str:
    values = [value for name, value in encoded.items() if name != "family"]
    return f"{encoded['family']}({', '.join(_law(v) if isinstance(v, Mapping) else f'{v:.3g}' for v in values)})"
