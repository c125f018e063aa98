"""An envelope is a dict or a client's object, with its keys in camel case or in snake case."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from llamarail._errors import ConstraintError


class Fields:
    """The keys of an envelope that are set. Anything that is no envelope has none."""

    def __init__(self, envelope: Any) -> None:
        data = as_data(envelope)
        items = data.items() if isinstance(data, Mapping) else ()
        self.given = {str(key): as_data(value) for key, value in items if value is not None}
        self._folded = {_fold(key): value for key, value in self.given.items()}

    def each(self, *names: str) -> Iterator[Any]:
        return (self._folded[key] for key in map(_fold, names) if key in self._folded)

    def get(self, *names: str) -> Any:
        """The value of the first name that is set, or None."""
        return next(self.each(*names), None)

    def inside(self, *names: str) -> "Fields":
        """The envelope under one of the names, or else this one."""
        inner = (Fields(value) for value in self.each(*names) if isinstance(value, Mapping))
        return next(inner, self)


def as_data(value: Any) -> Any:
    """A client's Pydantic object as the dict that it would send. Anything else is left alone."""
    if hasattr(value, "model_dump") and not callable(value):
        return value.model_dump(by_alias=True, exclude_none=True, warnings=False)
    return value


def is_json_object(value: Any) -> bool:
    return isinstance(value, Mapping) or (isinstance(value, str) and value.lstrip().startswith("{"))


def decoded(value: Any) -> Any:
    """Bedrock and some MCP clients send a schema as JSON text."""
    if not isinstance(value, str) or not is_json_object(value):
        return value
    try:
        return json.loads(value)
    except ValueError as error:
        raise ConstraintError(f"the schema {value!r:.40} is not valid JSON: {error}") from None


def _fold(key: str) -> str:
    return key.replace("_", "").lower()
