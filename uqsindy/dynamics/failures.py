"""Why a simulation is NaN from some time on: it blew up, or the solver ran out of steps."""

import numpy as np

# A NaN with a mark in its spare bits, as R's NA is. The cause then travels with the values through any copy.
_MARKED_BITS = np.int64(0x7FF8_0000_0000_0001)
OUT_OF_STEPS = _MARKED_BITS.view(np.float64)
STEPS_REMEDY = "Ask for a shorter span"


def out_of_steps(values: np.ndarray) -> np.ndarray:
    """True where a value is NaN only because the solver did not get that far."""
    return np.asarray(values, dtype=np.float64).view(np.int64) == _MARKED_BITS
