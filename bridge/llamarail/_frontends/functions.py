"""Reads a function as a tool: the type of its arguments, and what the model is told of them."""

import inspect
import re
import sys
from collections.abc import Callable, Container, Iterator
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Annotated, Any, NotRequired, get_args, get_origin, get_type_hints

from pydantic.fields import FieldInfo
from typing_extensions import Doc, TypedDict

from llamarail._errors import ConstraintError

# Notes on arguments in a docstring, in Google's, NumPy's or Sphinx's style. They are cut out in
# place, since the rest must reach the model as it was written, and a parser's output loses some.
_TITLE = r"(?:(?:Keyword|Other) )?(?:Args|Arguments|Parameters|Params)"
# Each entry goes on for as long as the lines are indented further than its first.
_CONTINUATION = r"(?P<more>(?:\n+(?P=indent)[ \t]+\S.*)*)\n?"
_GOOGLE_SECTION = re.compile(
    rf"^(?P<margin>[ ]*){_TITLE}:[ ]*\n(?P<entries>(?:\n*(?P=margin)[ ]+\S.*\n?)+)", re.M | re.I
)
_GOOGLE_ENTRY = re.compile(
    rf"^(?P<indent>[ ]*)(?:[-*] )?(?P<names>\w+) ?(?:\(.*?\))?:(?P<note>.*){_CONTINUATION}", re.M
)
_NUMPY_SECTION = re.compile(
    rf"^{_TITLE}[ ]*\n-{{3,}}[ ]*\n(?P<entries>(?:(?!.+\n-{{3,}}).*\n?)*)", re.M | re.I
)
_NUMPY_ENTRY = re.compile(
    rf"^(?P<indent>)(?P<names>\w+(?:, \w+)*)(?: ?:.*)?$(?P<note>){_CONTINUATION}", re.M
)
_SPHINX_ENTRY = re.compile(
    r"^(?P<indent>[ ]*):(?:param|parameter|arg|argument|key|keyword) (?:[^:\n]* )?(?P<names>\w+):"
    rf"(?P<note>.*){_CONTINUATION}(?:[ ]*:type (?P=names):.*\n?)?",
    re.M,
)


def name_of(function: Callable[..., Any]) -> str:
    named = _without_partial(function)
    return getattr(named, "__name__", type(named).__name__)


def call_with(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    keywords = dict(arguments)
    positional = [
        keywords.pop(key, parameter.default)
        for key, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is parameter.POSITIONAL_ONLY
    ]
    return function(*positional, **keywords)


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
        self.description, self._notes = _split_docstring(_docstring(function), self._parameters)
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


def _split_docstring(docstring: str, names: Container[str]) -> tuple[str, dict[str, str]]:
    """A cleaned docstring without its notes on the named arguments, and those notes."""
    notes: dict[str, str] = {}

    def take_entry(entry: re.Match[str]) -> str:
        listed, note = entry["names"].split(", "), " ".join((entry["note"] + entry["more"]).split())
        if not note or not all(name in names and name not in notes for name in listed):
            return entry[0]
        notes.update(dict.fromkeys(listed, note))
        return ""

    def take_section(section: re.Match[str]) -> str:
        syntax = _GOOGLE_ENTRY if section.re is _GOOGLE_SECTION else _NUMPY_ENTRY
        left = syntax.sub(take_entry, section["entries"])
        return section[0].removesuffix(section["entries"]) + left if left.strip() else ""

    rest = _NUMPY_SECTION.sub(take_section, _GOOGLE_SECTION.sub(take_section, docstring))
    rest = _SPHINX_ENTRY.sub(take_entry, rest)
    return (re.sub(r"\n{3,}", "\n\n", rest).strip(), notes) if notes else (docstring, notes)
