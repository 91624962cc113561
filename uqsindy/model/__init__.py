"""The NumPyro model: priors, noise and likelihoods."""

import sys

from numpyro import distributions  # noqa: F401


def _mend_numpyro() -> None:
    """ArviZ leaves a lazy stand-in for NumPyro. A subpackage that is the first thing imported from that runs twice,
    and the second copy lacks its submodules as attributes, through which NumPyro itself reaches them."""
    for name, module in list(sys.modules.items()):
        package, _, child = name.rpartition(".")
        if name.startswith("numpyro.") and package in sys.modules:
            vars(sys.modules[package]).setdefault(child, module)


_mend_numpyro()
