"""Takes a type wherever a constraint is expected."""

from collections.abc import Mapping
from typing import Any

from llamarail._constraint import Constraint


def as_constraint(output: Any) -> Constraint[Any]:
    if isinstance(output, Constraint):
        return output
    if isinstance(output, (str, Mapping, list)):
        raise TypeError(
            f"expected a constraint or a type, not a {type(output).__name__}: "
            "wrap it in regex(), json_schema(), choice() or tools()"
        )
    from llamarail._frontends.typed import current_typed

    return current_typed(output)
