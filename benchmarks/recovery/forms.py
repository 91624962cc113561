"""Whether laws come back in their true form with no library: python -m benchmarks.recovery.forms

`laws`: three runs of 50 rows of each curved law in laws.py, with noise of 1% of each state's sd.
`enzyme`: ten draws of x' = 0.6 - 1.5x/(0.3 + x), from 24 runs of 51 rows with noise of sd 0.06.
"""

import re

import numpy as np

import uqsindy as uq
from benchmarks.recovery.laws import CURVED
from benchmarks.trials import arguments, scored_fit, show, solve, sweep, terms_of
from uqsindy.library.expressions import normal_form
from uqsindy.library.parsing import parse


def form(term):
    """A term, whatever the order of its factors, the numbering of its unknowns and the unit inside a logarithm."""
    return normal_form(parse(re.sub(r"\b([Kmn])\d+", r"\1", re.sub(r"log\((\w+)/[\d.]+\)", r"log(\1)", term))))[1]


def enzyme(draw):
    rng, t = np.random.default_rng(draw), np.linspace(0, 5, 51)
    clean = np.array([solve(lambda x: [0.6 - 1.5 * x / (0.3 + x)], [start], t) for start in rng.uniform(0, 5, 24)])
    return uq.Data(list(clean + 0.06 * rng.normal(size=clean.shape)), [t] * 24, names=["x"])


def trial(law, draw, method):
    data = enzyme(draw) if law == "enzyme" else CURVED[law].data(3, 50, 0.01, draw)
    truth = {"x": ["1", "x/(K + x)"]} if law == "enzyme" else CURVED[law].equations
    posterior, facts = scored_fit(data, None, set(), method=method)
    found = {(equation, form(term)) for equation, term in terms_of(posterior.equations.coefficients)}
    return {
        "true_form": found == {(equation, form(term)) for equation in truth for term in truth[equation]},
        "probability": posterior.ranking.probabilities[0],
        "terms": facts["extra"],
    } | {name: facts[name] for name in ("reliable", "seconds", "note")}


if __name__ == "__main__":
    given = arguments(__doc__, method="nuts", parts="laws,enzyme", draw=10)
    cases = {"laws": [(law, given.draw) for law in CURVED], "enzyme": [("enzyme", draw) for draw in range(10)]}
    for part in given.parts.split(","):
        jobs = [{"law": law, "draw": draw, "method": given.method} for law, draw in cases[part]]
        table = sweep(f"forms-{part}-{given.method}", trial, jobs, given.workers)
        show(table.drop(columns="method"))
        print(f"{table['true_form'].sum()} of {len(table)} in their true form, {table['reliable'].sum()} reliable\n")
