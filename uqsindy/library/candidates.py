"""The candidate terms for a record or for a field. `sindy` and `Model` both start here."""

from collections.abc import Sequence
from typing import Any

from ..data.field import Field
from ..data.runs import Data
from ..data.wraps import refuse_wrapped_angles
from ..errors import DataError, ModelError
from .basis import Basis, resolve
from .diffusion import with_diffusion
from .field.library import FieldBasis, resolve_field
from .known.resolution import DEFAULT_LIBRARY, resolve_known
from .known.statements import Known
from .known.structure import Structure, structure


def candidate_terms(data: Data | Field, library: Any, time_order: int = 1, step: float = 0.0) -> Basis | FieldBasis:
    """A library, or the default for these data, made concrete. A `step` makes a map."""
    if isinstance(data, Data):
        refuse_wrapped_angles(data)
        library = DEFAULT_LIBRARY if library is None else library
        return resolve(library, data.names, data.input_names, time_order=time_order, step=step)
    if not isinstance(data, Field):
        raise DataError(
            f"The data are a {type(data).__name__}. Wrap them first: Data(x, t), Data.from_frame(frame, time=...), "
            "read_table(path, time=...) or Field(u, t=..., x=...)."
        )
    if time_order != 1:
        raise ModelError("A Field's equations are of first order in time. Pass its rate as a second field.")
    return resolve_field(library, data)


def candidates_given(
    data: Data | Field,
    library: Any,
    known: Known | None,
    time_order: int,
    hidden: Sequence[str],
    step: float,
    diffusion: Any,
) -> tuple[Any, Structure]:
    """The same with what is known, and the free parameters that it leaves."""
    if isinstance(data, Data):
        refuse_wrapped_angles(data)
        basis, free = resolve_known(
            library,
            data.names,
            data.input_names,
            known,
            time_order=time_order,
            hidden=hidden,
            runs=data.runs,
            step=step,
        )
        return (basis, free) if diffusion is None else with_diffusion(basis, free, diffusion)
    terms = candidate_terms(data, library, time_order)
    if hidden or diffusion is not None:
        raise ModelError('A field is fitted in the "weak" form, with no hidden= or diffusion=.')
    return terms, structure(terms, known)
