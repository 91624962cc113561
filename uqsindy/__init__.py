"""Find the differential equations behind noisy measurements, and say how sure you are."""

import gc
from typing import Any

import lazy_loader

__version__ = "0.1.0"

# The public names are listed in __init__.pyi and load on first use, which keeps JAX out of the import.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    """Importing makes a great many lasting objects, and searching them for garbage again and again is a waste."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        return _load(name)
    finally:
        if collecting:
            gc.enable()
