"""`load`: a saved fit of either kind."""

import os

from ..neural.result import NeuralFit
from ..results import storage
from ..results.posterior import Posterior, restored


def load(path: str | os.PathLike) -> Posterior | NeuralFit:
    """Read a fit that `Posterior.save` or `NeuralFit.save` wrote. No code in the file is ever run.

    Raises:
        DataError: If the file is damaged, is not a saved fit, or comes from a newer version.
    """
    idata, record = storage.read(path)
    if "neural" in record:
        return NeuralFit.restored(idata, record)
    if record["format"] == storage.FORMAT:
        return restored(idata, record)
    from ..results.groups.inference_data import upgraded
    from ..results.migration import from_format_1

    posterior = restored(idata, from_format_1(record))
    posterior.idata = upgraded(idata, posterior.model)
    return posterior
