"""The drift's terms by StochasticForceInference, for noise_laws.py. It runs in that package's own environment.

python sfi_peer.py RECORDS.npy STEP DEGREE
"""

import contextlib
import json
import sys

import jax
import numpy as np

jax.config.update("jax_enable_x64", True)

from SFI import OverdampedLangevinInference, TrajectoryCollection  # noqa: E402
from SFI.bases import monomials_up_to  # noqa: E402


def powers_found(record, step, library, parametric):
    """By PASTIS at its default level, after the linear estimator or the one that models measurement noise."""
    inference = OverdampedLangevinInference(TrajectoryCollection.from_arrays(X=record[:, None], dt=step))
    inference.compute_diffusion_constant()
    (inference.infer_force if parametric else inference.infer_force_linear)(library)
    inference.sparsify_force(criterion="PASTIS")
    return np.flatnonzero(inference.force_coefficients_full).tolist()


if __name__ == "__main__":
    records, step, degree = np.load(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
    library = monomials_up_to(order=degree, dim=1, rank="vector")
    with contextlib.redirect_stdout(sys.stderr):
        found = {
            name: [powers_found(record, step, library, name == "parametric") for record in records]
            for name in ("linear", "parametric")
        }
    print(json.dumps(found))
