"""The weak form on the three public fields, beside PySINDy: python -m benchmarks.fields.weak DATA_FOLDER

Errors are the largest relative error of a coefficient, as a median over the seeds that found the true terms.
"""

import argparse
import resource
import subprocess
import sys
import time

import numpy as np

import uqsindy as uq
from benchmarks.fields.cases import FILES, load, percent, trials


def pysindy_trials(case, level, seeds):
    import pde_pysindy

    errors, seconds = [], []
    for seed in range(seeds if level else 1):
        field = case.noisy(level, seed)
        model, spent = pde_pysindy.fit(field, "weak", seed)
        errors.append(pde_pysindy.best_errors(model, field, case))
        seconds.append(spent)
    return [each for each in errors if each is not None], len(errors), np.median(seconds)


def one_fit(folder, name, tool):
    """Prints the peak memory in MB and the CPU seconds of a new process that imports a tool and fits once."""
    case = load(name, folder)
    if tool == "uqsindy":
        uq.sindy(case.noisy(0.2, 0), case.library)
    else:
        import pde_pysindy

        pde_pysindy.fit(case.noisy(0.2, 0), "weak")
    print(
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB, {time.process_time():.1f} s",
        end="",
    )


def main(folder, seeds, their_seeds):
    print("| Field | New process | PySINDy's |\n|---|---|---|")
    for name in FILES:
        command = [sys.executable, "-m", __spec__.name, folder, "--one", name]
        costs = [subprocess.check_output([*command, tool], text=True) for tool in ("uqsindy", "pysindy")]
        print(f"| {name} | {' | '.join(costs)} |", flush=True)
    print("\n| Field | Noise | Found | Error | CPU s | PySINDy found | Error | CPU s |\n" + "|---" * 8 + "|")
    for name in FILES:
        case = load(name, folder)
        for level in (0, 0.01, 0.2, 0.5, 1):
            results = [trials(case, level, seeds)] + [
                pysindy_trials(case, level, their_seeds) for _ in range(level <= 0.2)
            ]
            cells = [
                f"{len(errors)}/{count} | {percent(errors, max)} | {spent:.2g}" for errors, count, spent in results
            ]
            print(f"| {name} | {level:.0%} | {' | '.join(cells)} |" + " | | |" * (level > 0.2), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--pysindy-seeds", type=int, default=20)
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        one_fit(options.folder, *options.one)
    else:
        main(options.folder, options.seeds, options.pysindy_seeds)
