"""Refuses `pydantic.v1` models. Pydantic 2 builds a validator for one, which fails on any input."""

from collections.abc import Iterator
from typing import Any

from llamarail._errors import ConstraintError
from llamarail._pydantic.sites import Core

# These hold the user's data, not schemas.
_DATA_KEYS = ("default", "expected", "metadata", "config", "custom_error_context")


def refuse_v1_models(schema: Core, name: str) -> None:
    """It looks everywhere, also in what is never written. `name` is that of the whole type."""
    for part, place in _parts(schema, name):
        if part.get("type") == "chain" and (model := _v1_model(part["steps"][0])):
            where = "" if place == model.__name__ else f" in {place}"
            raise ConstraintError(
                f"{model.__name__}{where} is a pydantic.v1 model, which Pydantic 2 cannot "
                "validate. Define it with pydantic.BaseModel, or give json_schema its schema"
            )


def _parts(schema: Core, name: str) -> Iterator[tuple[Core, str]]:
    """Each dict in a core schema, with the class and the field that it is in."""
    waiting: list[tuple[Any, str]] = [(schema, name)]
    seen = set()
    for part, place in waiting:
        if isinstance(part, list | tuple):
            waiting += [(each, place) for each in part]
        elif isinstance(part, dict) and id(part) not in seen:
            seen.add(id(part))
            place = getattr(part.get("cls"), "__name__", place)
            place += f".{part['name']}" if isinstance(part.get("name"), str) else ""
            yield part, place
            for key, value in part.items():
                if key == "fields" and isinstance(value, dict):
                    waiting += [(field, f"{place}.{label}") for label, field in value.items()]
                elif key == "choices" and isinstance(value, dict):
                    waiting.append((list(value.values()), place))
                elif key not in _DATA_KEYS:
                    waiting.append((value, place))


def _v1_model(step: Core) -> type | None:
    """The class whose `__get_validators__` gave this step, if it is a v1 model or dataclass."""
    owner = getattr(step.get("function", {}).get("function"), "__self__", None)
    return owner if is_v1_model(owner) else None


def is_v1_model(owner: Any) -> bool:
    model = getattr(owner, "__pydantic_model__", owner)
    bases = getattr(model, "__mro__", ())
    return any(base.__module__ == "pydantic.v1.main" for base in bases)
