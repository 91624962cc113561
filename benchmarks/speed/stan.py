"""The stock recipe's Laplace posterior in Stan, with a hand-written RK4 in place of Stan's own solvers."""

import json
import resource
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

# With four steps a year the solver's error is far below the noise.
PROGRAM = """
functions {
  vector rate(vector x, matrix xi) {
    return xi * [1, x[1], x[2], square(x[1]), x[1] * x[2], square(x[2])]';
  }
}
data { int n; matrix[n, 2] y; }
parameters { matrix[2, 6] xi; vector<lower=0>[2] x0; vector<lower=0>[2] sigma; }
model {
  real h = 0.25;
  vector[2] x = x0;
  to_vector(xi) ~ double_exponential(0, 1);
  x0 ~ lognormal(0, 2);
  sigma ~ lognormal(-2, 1.5);
  for (i in 1:n) {
    for (k in 1:(i > 1 ? 4 : 0)) {
      vector[2] a = rate(x, xi);
      vector[2] b = rate(x + h / 2 * a, xi);
      vector[2] c = rate(x + h / 2 * b, xi);
      x += h / 6 * (a + 2 * b + 2 * c + rate(x + h * c, xi));
    }
    y[i] ~ lognormal(log(x), sigma);
  }
}
"""


def child_seconds(*command, folder):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, cwd=folder, capture_output=True, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def timed(cmdstan, y, start, draws):
    """The CPU seconds to compile, and the seconds and least ESS of five runs of two chains from `start`."""
    with tempfile.TemporaryDirectory() as name:
        folder, runs = Path(name), []
        (folder / "pelts.stan").write_text(PROGRAM)
        (folder / "data.json").write_text(json.dumps({"n": len(y), "y": y.tolist()}))
        (folder / "start.json").write_text(json.dumps(start | {"xi": np.transpose(start["slab"]).tolist()}))
        compiling = child_seconds("make", folder / "pelts", folder=cmdstan)
        for seed in range(5):
            line = f"sample num_chains=2 num_warmup={draws} num_samples={draws} algorithm=hmc metric=dense_e "
            line += f"data file=data.json init=start.json random seed={seed}"
            seconds = child_seconds("./pelts", *line.split(), folder=folder)
            chains = [pd.read_csv(folder / f"output_{i}.csv", comment="#").filter(regex="[^_]$") for i in (1, 2)]
            runs.append({"seconds": seconds, "ess": array_stats.ess(np.transpose(chains, (2, 0, 1))).min()})
    return compiling, pd.DataFrame(runs)
