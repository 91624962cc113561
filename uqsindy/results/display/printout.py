"""What a posterior says about itself when it is printed, shown in a notebook or put in a report."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

import numpy as np

from ...data.runs import input_rules
from ...dynamics.notation import number
from ...library.expressions import symbols_in
from ..answer import Answer
from ..tables import scalars, statistics
from .sections import Probability, Row, Section, estimate

PROB = 0.9
IF_PRESENT = ("probability", "mean if present", f"{PROB:.0%} interval if present")
RIVALS_SHOWN = 5
OTHER_TERMS_SHOWN = 12
LEAST_PROBABILITY_SHOWN = 0.01
CHANGE_WIDTH = 80
RUNS_SHOWN = 2
SIGMA_MEANS = {
    "lognormal": "Its sigma is relative.",
    "proportional": "Its sigma is relative.",
    "counts": "Its sigma is the relative spread beyond Poisson's.",
}
DIAGNOSTICS = {
    "max_rhat": "worst R-hat {:.3f}",
    "min_ess": "least effective sample size {:.0f}",
    "divergent_share": "{:.1%} of NUTS steps divergent",
    "importance_ess": "importance sample size {:.0f}",
    "pareto_k": "Pareto k {:.2f}",
    "log_evidence": "log evidence {:.1f}",
}


def sections(posterior: Answer) -> list[Section]:
    """The print-out, in the order in which a reader needs it."""
    found = [_best_model, _terms, _shared, _between_runs, _rivals, _library, _other_unknowns, _verdict]
    return [section for build in found if (section := build(posterior)) is not None]


def _best_model(posterior: Answer) -> Section:
    ranking = posterior.ranking
    title = f"Most probable model (probability {Probability(ranking.probabilities[0])})"
    remarks = []
    if not ranking.supports[0].any():
        remarks.append("It has no terms: the data show no change that this library can explain.")
    if (needed := ranking.needed_for(PROB)) > 1:
        standing = "only one of several" if ranking.probabilities[0] < 0.5 else "not certain"
        remarks.append(f"This model is {standing}: it takes {needed} models to hold {PROB:.0%} of the probability.")
    if not posterior.reliable:
        remarks.append("This fit is NOT reliable: see the verdict below.")
    if posterior.diffusion is not None:
        unit = "step" if posterior.model.basis.step else "unit of time, in Ito's sense"
        remarks.insert(0, f"g2 is the variance that each state's kicks add in a {unit}.")
    text = "\n".join(str(each) for each in (posterior.equations, posterior.diffusion) if each is not None)
    return Section(title, text, remarks, warning=not posterior.reliable)


def _terms(posterior: Answer) -> Section | None:
    table = posterior.coefficients(PROB)
    best = posterior.ranking.supports[0].T.ravel()
    probability = table["probability"].to_numpy()
    contenders = np.argsort(np.where(best, 1, -probability), kind="stable")[:OTHER_TERMS_SHOWN]
    shown = best.copy()
    shown[contenders] |= probability[contenders] >= LEAST_PROBABILITY_SHOWN
    structure, basis = posterior.model.structure, posterior.model.basis
    shown &= ~table.index.isin(getattr(basis, "accumulators", ()), level=0)
    all_named = structure.required.all() and all(name.isidentifier() for name in structure.names)
    # Where unknowns stand inside terms or observations, their own tables say it all.
    if (all_named and basis.parameters) or not shown.any():
        return None

    free, required = (flags.T.ravel() for flags in posterior.declared)
    labels = dict(zip(posterior.inclusion.columns, posterior.left_sides, strict=True))
    equation_of_row = np.arange(len(table)) // len(posterior.inclusion)
    rows: list[Row] = [["equation", "term", *IF_PRESENT, "mean, all models"]]
    for k in sorted(np.flatnonzero(shown), key=lambda k: (equation_of_row[k], -probability[k])):
        (equation, term), row = table.index[k], table.iloc[k]
        mean, interval = estimate(*row[["mean_if_present", "lower_if_present", "upper_if_present"]])
        chance = "fixed" if not free[k] else "required" if required[k] else Probability(probability[k])
        averaged = mean if probability[k] == 1 else number(row["mean_all_models"], 3)
        rows.append([labels[equation], term, chance, mean, interval if free[k] else "", averaged])
    caption = '"If present" averages the models that hold the term; "all models" averages the rest in too.'
    if (hidden := free & ~shown).any():
        most = max(np.ceil(100 * probability[hidden].max()) / 100, LEAST_PROBABILITY_SHOWN)
        caption += f" Not shown: {hidden.sum()} more, with probability at most {most:.2f}."
    if (threshold := posterior.model.inclusion_threshold) is not None:
        caption += f" A term counts as present where it exceeds {100 * threshold:g}% of its equation's rate."
    return Section("Terms", table=rows, caption=caption)


def _shared(posterior: Answer) -> Section | None:
    rows: list[Row] = []
    for (name,), values in scalars(posterior.sample, "shared_coefficient"):
        present = values != 0
        if present.mean() >= LEAST_PROBABILITY_SHOWN:
            rows.append([name, Probability(present.mean()), *_estimate_of(values[present])])
    return Section("Named and shared coefficients", table=[["name", *IF_PRESENT], *rows]) if rows else None


def _between_runs(posterior: Answer) -> Section | None:
    if (table := posterior.variation(PROB)).empty:
        return None
    if not posterior.model.choices.varying:
        return Section(
            "Between runs", paragraphs=["The runs show no difference in their coefficients, and share them."]
        )
    rows: list[Row] = [["coefficient", "probability that it varies", "sd if it does", f"{PROB:.0%} interval"]]
    for name, (chance, *sds) in table.iterrows():
        rows.append([str(name), Probability(chance), *(estimate(*sds) if chance else ("", ""))])
    caption = "The equations above are the population's. Where a sign is known, the sd is that of the logarithm."
    return Section("Between runs", table=rows, caption=caption)


def _rivals(posterior: Answer) -> Section | None:
    ranking = posterior.ranking
    if len(ranking.supports) == 1:
        return None
    rows: list[Row] = [["rank", "probability", "terms"], ["1", Probability(ranking.probabilities[0]), "as above"]]
    for rank, support in enumerate(ranking.supports[1:RIVALS_SHOWN], start=1):
        rows.append([str(rank + 1), Probability(ranking.probabilities[rank]), _describe_change(posterior, support)])
    rest = ranking.probabilities[RIVALS_SHOWN:]
    caption = f"{len(rest)} more share the remaining {Probability(rest.sum())}." if len(rest) else ""
    return Section("Rival models", table=rows, caption=caption)


def _describe_change(posterior: Answer, support: np.ndarray) -> str:
    """How a set of terms differs from the most probable one."""
    terms, best = posterior.inclusion.index, posterior.ranking.supports[0]
    changes = []
    for side, new, old in zip(posterior.left_sides, support.T, best.T, strict=True):
        moves = {"gains": terms[new & ~old], "loses": terms[old & ~new]}
        if words := [f"{verb} {', '.join(moved)}" for verb, moved in moves.items() if len(moved)]:
            changes.append(f"{side} {' and '.join(words)}")
    return textwrap.shorten("; ".join(changes), CHANGE_WIDTH, placeholder=" ...")


def _library(posterior: Answer) -> Section | None:
    note = posterior.idata.attrs.get("library")
    return Section("Library", paragraphs=[note]) if note else None


def _other_unknowns(posterior: Answer) -> Section:
    sample, accumulators = posterior.sample, getattr(posterior.model.basis, "accumulators", ())
    kinds = {"sigma": "noise sigma of {}", "process_noise": "process noise of {}"}
    kinds |= {"noise_time": "correlation time of the noise of {}", "noise_share": "correlated share of the noise of {}"}
    runs = sample.sizes.get("run", 0)
    if runs <= RUNS_SHOWN:
        kinds["x0"] = "start of {1}" if runs == 1 else "start of {1} in run {0}"
    rows: list[Row] = [["quantity", "mean, all models", f"{PROB:.0%} interval"], *_inner_parameters(posterior)]
    for variable, label in kinds.items():
        entries = (entry for entry in scalars(sample, variable) if entry[0][-1] not in accumulators)
        rows += [[label.format(*names), *_estimate_of(values)] for names, values in entries]
    title = "Noise and starts" if 0 < runs <= RUNS_SHOWN else "Noise"
    return Section(
        "Parameters and noise" if "parameters" in sample else title,
        paragraphs=[*_errors(posterior), *input_rules(posterior.model.data)],
        table=rows,
    )


def _inner_parameters(posterior: Answer) -> Iterator[Row]:
    """Each over the draws in which it acts. In the others it only repeats its prior."""
    basis, included = posterior.model.basis, posterior.sample["included"].any("equation").values
    for (name,), values in scalars(posterior.sample, "parameters"):
        acts = included[..., [name in symbols_in(term) for term in basis.terms]].any(axis=-1)
        if acts.all() or any(name in symbols_in(each) for each in basis.observed.values()):
            yield [name, *_estimate_of(values)]
        elif acts.any():
            yield [f"{name}, if present", *_estimate_of(values[acts])]


def _errors(posterior: Answer) -> list[str]:
    model, chances = posterior.model, posterior.error_models()["probability"]
    if model.form != "trajectory":
        return [f"The likelihood is a regression in the {model.form} form, with normal noise."]
    weighed = len(chances) > 1
    line = "; ".join(f"{name}{f' {Probability(chance)}' * weighed}" for name, chance in chances.items() if chance)
    remarks = ["The noise's figures are for the first."] * bool(posterior.rivals) + [SIGMA_MEANS.get(model.noise, "")]
    return [" ".join(filter(None, [f"Error model{'s' * bool(posterior.rivals)}: {line}.", *remarks]))]


def _estimate_of(values: np.ndarray) -> tuple[str, str]:
    mean, _, lower, upper = statistics(values.ravel(), PROB)
    return estimate(mean, lower, upper) if np.ptp(values) else (number(values.flat[0], 6), "fixed")


def _verdict(posterior: Answer) -> Section:
    attrs, sizes = posterior.idata.attrs, posterior.sample.sizes
    prior = type(posterior.model.prior).__name__
    facts = [f"Prior {prior}", f"method {attrs['method']}", f"{sizes['chain']} x {sizes['draw']} draws"]
    shown = [name for name in DIAGNOSTICS if np.isfinite(attrs.get(name, np.nan))]
    facts += [DIAGNOSTICS[name].format(attrs[name]) for name in shown if name != "divergent_share" or attrs[name]]
    return verdict_section(posterior.reliable, posterior.notes, ", ".join(facts) + ".")


def verdict_section(reliable: bool, notes: list[str], facts: str) -> Section:
    """Whether a fit can be trusted, with its notes and a line of diagnostics."""
    title = "Verdict: reliable" if reliable else "Verdict: NOT reliable"
    return Section(title, bullets=notes, caption=facts, warning=not reliable)
