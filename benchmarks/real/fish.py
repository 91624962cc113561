"""The mean heading of 15 fish (Jhawar et al., 2020), whose order comes from the noise.

    python -m benchmarks.real.fish DATA_FOLDER

A regression on the increments gives a drift of about -0.11 m, and g² of about 0.23 - 0.22 |m|².
"""

import time

import numpy as np

import uqsindy as uq
from benchmarks.trials import arguments

if __name__ == "__main__":
    args = arguments(__doc__, folder=True, degree=3, method="nuts", noise="auto")
    data, began = uq.read_table(args.folder / "fish_polarisation.csv", time="t"), time.process_time()
    posterior = uq.fit(
        data, uq.Polynomial(args.degree), diffusion=uq.Polynomial(2), method=args.method, noise=args.noise
    )
    print(posterior, f"\n\n{time.process_time() - began:.0f} CPU s")
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    for order in (0, 0.5, 0.9):
        terms = posterior.diffusion.basis.design(order * np.column_stack([np.cos(angles), np.sin(angles)]))
        print(f"Mean g² at |m| = {order}: {(terms @ posterior.diffusion.xi).mean():.3f}")
