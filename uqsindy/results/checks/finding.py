"""One thing that the user should know about a fit."""

from collections.abc import Sequence
from typing import NamedTuple

# A test speaks only below this p-value, since every fit takes many tests.
SIGNIFICANCE = 1e-4


class Finding(NamedTuple):
    """Its text names a cause and a next step. If it `disqualifies`, the fit is not reliable."""

    text: str
    disqualifies: bool = False


def listed(names: Sequence[str]) -> str:
    """Up to eight names, as a sentence has them."""
    names = names if len(names) <= 8 else [*names[:7], f"{len(names) - 7} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
