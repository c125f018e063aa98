"""Reads a function as a tool: the type of its arguments, and what the model is told of them."""

import inspect
import sys
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Annotated, Any, NotRequired, get_args, get_origin, get_type_hints

from pydantic.fields import FieldInfo
from typing_extensions import Doc, TypedDict

from llamarail._errors import ConstraintError
from llamarail._frontends.docstrings import split_docstring
from llamarail._schema.references import Document
from llamarail._schema.subschemas import subschemas


def name_of(function: Callable[..., Any]) -> str:
    named = _without_partial(function)
    return getattr(named, "__name__", type(named).__name__)


class Signature:
    """The parameters that the model fills in. Only their annotations are evaluated."""

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            parameters = inspect.signature(function).parameters
        except (NameError, TypeError, ValueError) as error:
            raise ConstraintError(f"its signature cannot be read: {error}") from error
        # What a partial has bound is the caller's choice, and no longer the model's.
        bound = function.keywords if isinstance(function, partial) else {}
        code = _code_of(function)
        self._parameters = {
            key: parameter.replace(annotation=_resolve(parameter, code))
            for key, parameter in parameters.items()
            if key not in bound
            and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }
        self.description, self._notes = split_docstring(_docstring(function), self._parameters)
        keys = tuple((key, _key_type(parameter)) for key, parameter in self._parameters.items())
        try:
            self.arguments = _arguments_type(name_of(function), keys, repr(keys))
        except TypeError:  # An annotation can be unhashable.
            self.arguments = _arguments_type.__wrapped__(name_of(function), keys, "")

    def annotate(self, schema: dict[str, Any]) -> dict[str, Any]:
        """Add each parameter's notes to the JSON Schema of `arguments`."""
        for key, parameter in self._parameters.items():
            alias = FieldInfo.from_annotation(_key_type(parameter)).validation_alias
            entry = schema.get("properties", {}).get(alias if isinstance(alias, str) else key, {})
            notes = [entry.get("description"), *_texts(parameter.annotation), self._notes.get(key)]
            if any(notes):
                entry["description"] = "\n".join(dict.fromkeys(filter(None, notes)))
        return schema


def without_defaults(schema: dict[str, Any], *, only_text: bool = False) -> dict[str, Any]:
    """A copy of a JSON Schema for the prompt. A default may be a secret, such as a key.

    `only_text` keeps a number, a constant and a member of an enum.
    """
    copied = deepcopy(schema)
    document = Document(copied)
    for place in subschemas(document, [document.root]):
        is_text = isinstance(place.content.get("default"), str | list | dict)
        if not only_text or (is_text and "enum" not in place.content):
            place.content.pop("default", None)
    return copied


@lru_cache(maxsize=256)
def _arguments_type(name: str, keys: tuple[tuple[str, Any], ...], spelled: str) -> Any:
    """The same class for the same annotations, so that it need not be compiled again.

    Unions that differ in order are equal, and `spelled` tells them apart.
    """
    members = dict(keys)
    # The keys of a TypedDict, unlike a model's, may have any name.
    arguments = TypedDict(name, members)  # type: ignore[misc]
    arguments.__pydantic_config__ = {"extra": "forbid"}  # type: ignore[attr-defined]
    return arguments


def _without_partial(function: Any) -> Any:
    return _without_partial(function.func) if isinstance(function, partial) else function


def _code_of(function: Any) -> Any:
    """The plain function in which a callable's parameters were written."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return _code_of(function.func)
    if isinstance(function, type):
        constructor = inspect.unwrap(function.__init__)  # type: ignore[misc]
        return constructor if inspect.isfunction(constructor) else function
    if inspect.ismethod(function):
        return _code_of(function.__func__)
    return function if inspect.isroutine(function) else inspect.unwrap(type(function).__call__)


def _docstring(function: Any) -> str:
    """A class or an object may have one docstring, and its `__init__` or `__call__` another."""
    named, code = _without_partial(function), _code_of(function)
    has_method = not inspect.isroutine(named) and inspect.isfunction(code)
    texts = [named.__doc__, code.__doc__] if has_method else [named.__doc__]
    return "\n\n".join(dict.fromkeys(inspect.cleandoc(str(text)) for text in texts if text))


def _resolve(parameter: inspect.Parameter, code: Any) -> Any:
    """A parameter's annotation, with forward references at any depth read in its own module."""
    if parameter.annotation is parameter.empty:
        return Any
    module = sys.modules.get(getattr(code, "__module__", ""))
    names = getattr(code, "__globals__", None) or getattr(module, "__dict__", {})
    generics = {generic.__name__: generic for generic in getattr(code, "__type_params__", ())}
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    try:
        return get_type_hints(holder, names, generics, include_extras=True)["hint"]
    except Exception as error:  # An annotation can be any expression.
        raise ConstraintError(
            f"the annotation of {parameter.name!r} cannot be read: {error}"
        ) from error


def _key_type(parameter: inspect.Parameter) -> Any:
    hint = parameter.annotation
    if isinstance(parameter.default, FieldInfo):
        return Annotated[hint, parameter.default]
    return hint if parameter.default is parameter.empty else NotRequired[hint]


def _texts(hint: Any) -> Iterator[str]:
    """The text in `Annotated[int, "..."]`, also inside a union or a container."""
    if get_origin(hint) is Annotated:
        for extra in hint.__metadata__:
            if isinstance(extra, str | Doc):
                yield extra if isinstance(extra, str) else extra.documentation
    for inner in get_args(hint):
        yield from _texts(inner)
