"""Ways to differentiate samples for the strong form. Both work on uneven grids."""

from dataclasses import dataclass

import numpy as np

from ..data.checks import check_whole
from ..errors import ModelError
from ..numerics.stencils import derivative_matrix

_WIDEST = 121
_SAMPLES_TO_CHOOSE_FROM = 600


@dataclass(frozen=True)
class FiniteDifference:
    """Finite differences: centred inside the grid and one-sided at its ends. They do not smooth.

    Args:
        accuracy: The error falls as this power of the step. An odd value is rounded up.
    """

    accuracy: int = 2

    def __post_init__(self) -> None:
        check_whole(self.accuracy, 1, 12, "The accuracy of FiniteDifference", ModelError)

    def window(self, grid: np.ndarray, values: np.ndarray, order: int) -> tuple[int, int]:
        """Width and degree of the polynomial for derivatives up to `order`."""
        width = min(2 * ((order + 1) // 2) - 1 + 2 * ((self.accuracy + 1) // 2), len(grid))
        return width, width - 1


@dataclass(frozen=True)
class LocalPolynomial:
    """Derivatives of a polynomial fitted around each point, as in a Savitzky-Golay filter with tapered edges.

    Args:
        degree: Degree of the polynomial. `None` is 4 more than the order of the derivative.
        width: Points in each fit. `None` chooses it by generalised cross-validation.
    """

    degree: int | None = None
    width: int | None = None

    def __post_init__(self) -> None:
        if self.degree is not None:
            check_whole(self.degree, 1, 12, "The degree of LocalPolynomial", ModelError)
        if self.width is not None:
            check_whole(self.width, (self.degree or 1) + 1, 501, "The width of LocalPolynomial", ModelError)

    def window(self, grid: np.ndarray, values: np.ndarray, order: int) -> tuple[int, int]:
        """Width and degree of the polynomial for derivatives up to `order` of values (grid, line)."""
        longest = min(self.width or len(grid), len(grid))
        degree = min(self.degree or order + 4, longest - 1)
        if degree < order:
            raise ModelError(
                f"A polynomial of degree {degree} has no derivative of order {order}. "
                "Raise the degree and width of LocalPolynomial."
            )
        return (longest if self.width else _cross_validated_width(grid, values, degree)), degree


def _cross_validated_width(grid: np.ndarray, values: np.ndarray, degree: int) -> int:
    grid, values = grid[:_SAMPLES_TO_CHOOSE_FROM], values[:_SAMPLES_TO_CHOOSE_FROM]
    width = (degree + 3) | 1
    best = (np.inf, min(width, len(grid)))
    while width <= min(len(grid), _WIDEST):
        smoother = derivative_matrix(grid, 0, width, degree)
        squares = ((smoother @ values - values) ** 2).sum(axis=0)
        risk = np.log(squares + 1e-300).mean() - 2 * np.log1p(-smoother.diagonal().mean())
        if risk > best[0] + 0.1:
            break
        best = min(best, (risk, width))
        width = int(1.5 * width) | 1
    return best[1]


Derivative = FiniteDifference | LocalPolynomial
