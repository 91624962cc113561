"""The PDE-FIND paper's five fields: python -m benchmarks.fields.strong DATA_FOLDER

Errors are the mean relative error of the coefficients, as a median over the seeds that found the true terms.
"""

import argparse
import resource

import numpy as np

from benchmarks.fields.cases import load, percent, trials

# The noise level and the paper's errors without and with it.
PAPER = {
    "burgers": (0.01, "0.15%", "0.8%"),
    "kdv": (0.01, "1%", "7%"),
    "kuramoto_sivashinsky": (0.01, "1.3%", "52%"),
    "schrodinger": (0.01, "0.05%", "3%"),
    "reaction_diffusion": (0.005, "0.02%", "3.8%"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    print("| Field | Form | Noise | Found | Error | The paper's | CPU s |\n" + "|---" * 7 + "|")
    for name, (noise, clean, noisy) in PAPER.items():
        case = load(name, options.folder)
        settings = [("strong", 0, clean), ("strong", noise, noisy)] + [("weak", 0.2, "")] * (len(case.truth) > 1)
        for form, level, paper in settings:
            errors, count, spent = trials(case, level, options.seeds, form=form)
            cells = [
                name,
                form,
                f"{100 * level:g}%",
                f"{len(errors)}/{count}",
                percent(errors, np.mean),
                paper,
                f"{spent:.2g}",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2
    print(f"\nPeak memory, with the simulations and the clean copies: {peak:.2f} GB")
