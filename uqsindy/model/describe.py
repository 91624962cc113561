"""A model in words and numbers."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..data.runs import input_rules
from .choices import Choices
from .priors.coefficients import CoefficientPrior
from .priors.defaults import Priors
from .priors.sites import Block, Site
from .priors.stated import SpikeSlab
from .statement import Statement


def describe(statement: Statement, choices: Choices, priors: Priors, system: Any, threshold: float | None) -> str:
    basis, columns = statement.basis, statement.data.names
    lines = [f"Model of {', '.join(basis.states)}", f"  Likelihood: {_likelihood(statement, choices, system)}"]
    lines.append(f"  Noise: {choices.noise}{', correlated in time' * choices.correlated}")
    lines += [f"  {rule}" for rule in input_rules(statement.data)]
    lines += [f"  Prior: {statement.prior}", *_coefficients(priors.coefficients, basis.mark if basis.step else "'")]
    if threshold:
        lines.append(f"  A term counts as included above {threshold:.0%} of its equation's rate.")
    blocks = {
        "x0": ("x0", basis.states),
        "sigma": ("sigma", columns),
        "correlation_time": ("correlation time", columns),
        "white_ratio": ("white over correlated noise", columns),
        "process_noise": ("process noise", basis.states),
        "parameters": ("parameter", basis.parameters),
    }
    if basis.noise_terms:
        del blocks["process_noise"]
    for name, (title, labels) in blocks.items():
        lines += _priors(title, priors.blocks[name], labels) if name in priors.blocks else []
    if (variation := priors.variation) is not None:
        law = f"max(Normal({-variation.threshold:g}, 1), 0)**2"
        law = f"LogNormal(0, {variation.width:g})" if variation.stated else law
        lines += [
            f"  sd between runs[{n}] ~ {s:.3g} * {law}" for n, s in zip(choices.varying, variation.scale, strict=True)
        ]
    return "\n".join(lines)


def _likelihood(statement: Statement, choices: Choices, system: Any) -> str:
    if system is not None:
        return f"linear regression in the {statement.form} form, {system.target.shape[1]} rows"
    if step := statement.basis.step:
        return f"{'map with process noise' if choices.disturbed else 'exact map'}, in steps of {step:g}"
    steps = choices.steps[~statement.grid.opens]
    count = f"{steps.min()}" + f" to {steps.max()}" * bool(np.ptp(steps))
    kind = "ODE with process noise" if choices.disturbed else "exact ODE"
    kind = "Ito equation with a noise law" if statement.basis.noise_terms else kind
    implicit = "the matrix exponential" if statement.basis.is_affine else "Kvaerno5"
    return f"{kind}, by {implicit if choices.stiff else 'Tsit5'} with {count} steps between rows"


def _coefficients(prior: CoefficientPrior, mark: str) -> list[str]:
    structure = prior.structure
    names = [name.replace("': ", f"{mark}: ") for name in structure.names]
    width = max(map(len, names), default=0)
    lines = []
    for i, name in enumerate(names):
        text = f"scale {prior.scale[i]:<10.3g}"
        if isinstance(prior.prior, SpikeSlab):
            text += f"inclusion {prior.probability[i]:<8.3g}"
        text += {-1: "negative", 0: "", 1: "positive"}[structure.sign[i]]
        if i in structure.encoded_priors:
            text = _site(Site.with_law(name, structure.encoded_priors[i]), 0)
        lines.append(f"    {name:<{width}}  {text}".rstrip())
    return lines


def _priors(title: str, block: Block, names: Any) -> list[str]:
    sites = {
        column: _site(site, i)
        for site, columns in zip(block.sites, block.columns, strict=True)
        for i, column in enumerate(columns)
    }
    known = np.atleast_2d(block.known).T
    fixed = {i: ", ".join(f"{v:.3g}" for v in values) for i, values in enumerate(known) if np.isfinite(values).all()}
    texts = {i: f"= {text}" for i, text in fixed.items()} | {i: f"~ {text}" for i, text in sites.items()}
    return [f"  {title}[{names[i]}] {text}" for i, text in sorted(texts.items())]


def _site(site: Site, column: int) -> str:
    if site.law is not None:
        return _law(json.loads(site.law))
    centre, spread = (np.atleast_2d(values)[0, column] for values in (site.centre, site.spread))
    if site.knee is not None:
        return f"{np.atleast_2d(site.knee)[0, column]:.3g} sinh(Normal(0, {spread:.3g}))"
    if site.upper is not None:
        return f"-LogNormal({-centre:.3g}, {spread:.3g})"
    if site.lower is None:
        return f"Normal({centre:.3g}, {spread:.3g})"
    floor = np.broadcast_to(site.lower, site.centre.shape[-1])[column]
    return f"{floor:.2g} + " * bool(floor) + f"LogNormal({centre:.3g}, {spread:.3g})"


def _law(encoded: Mapping[str, Any]) -> str:
    values = [value for name, value in encoded.items() if name != "family"]
    return f"{encoded['family']}({', '.join(_law(v) if isinstance(v, Mapping) else f'{v:.3g}' for v in values)})"
