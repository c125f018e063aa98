"""Refuses `pydantic.v1` models. Pydantic 2 builds a validator for one, which fails on any input."""

from typing import Any

from llamarail._errors import ConstraintError
from llamarail._pydantic.sites import Core, placed_parts


def refuse_v1_models(schema: Core, name: str) -> None:
    """It looks everywhere, also in what is never written. `name` is that of the whole type."""
    for part, place in placed_parts(schema, name):
        if part.get("type") == "chain" and (model := _v1_model(part["steps"][0])):
            where = "" if place == model.__name__ else f" in {place}"
            raise ConstraintError(
                f"{model.__name__}{where} is a pydantic.v1 model, which Pydantic 2 cannot "
                "validate. Define it with pydantic.BaseModel, or give json_schema its schema"
            )


def _v1_model(step: Core) -> type | None:
    """The class whose `__get_validators__` gave this step, if it is a v1 model or dataclass."""
    owner = getattr(step.get("function", {}).get("function"), "__self__", None)
    return owner if is_v1_model(owner) else None


def is_v1_model(owner: Any) -> bool:
    model = getattr(owner, "__pydantic_model__", owner)
    bases = getattr(model, "__mro__", ())
    return any(base.__module__ == "pydantic.v1.main" for base in bases)
