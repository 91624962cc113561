"""Which system each kind of data and each form gives."""

from typing import Any

from ..data.field import Field
from ..errors import ModelError
from .derivatives import Derivative
from .noisy import NoisySystem
from .ode.maps import MapSystem, plain_system
from .ode.strong import strong_system
from .ode.weighted import OdeSystem
from .system import System


def check_linear(basis: Any, form: str) -> None:
    """Refuse an unknown form, or a library that is not linear in its unknowns."""
    if form not in ("weak", "strong"):
        raise ModelError(f'form must be "weak" or "strong", not {form!r}.')
    if basis.parameters:
        raise ModelError(
            f"The {form} form is a linear regression, so it cannot infer parameters inside terms. "
            "Use fit() with its default form, or write their values into the terms."
        )
    if getattr(basis, "delays", ()) and not basis.step:
        raise ModelError(
            f"The {form} form takes no delayed input. Use fit() with its default form, or shift the input's samples."
        )


def noisy_system(data: Any, basis: Any, form: str) -> NoisySystem:
    """The system that knows the covariance of its residual. For a Field that is always the weak form."""
    if basis.step:
        return MapSystem(data, basis)
    if not isinstance(data, Field):
        return OdeSystem(data, basis, form)
    from .field.walkers import WalkerSystem
    from .field.weak import WeakFieldSystem

    return (WalkerSystem if data.flux_noise else WeakFieldSystem)(data, basis)


def pointwise_system(data: Any, basis: Any, derivative: Derivative | None, rows: int) -> System:
    """The classical strong form: derivatives at points, with every row weighted alike."""
    if basis.step:
        return plain_system(data, basis)
    if not isinstance(data, Field):
        return strong_system(data, basis, derivative)
    from .field.strong import StrongFieldSystem

    return StrongFieldSystem(data, basis, derivative, rows)
