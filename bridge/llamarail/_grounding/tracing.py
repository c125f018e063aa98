"""Traces the quoted parts of a value to their spans, while its text is being parsed.

A constraint made of others parses each part by itself, so what the parts share is in the context.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from llamarail._grounding.places import Field, Placer
from llamarail._grounding.source import Source
from llamarail._quote import Quote, QuoteSupply, Span, current_supply
from llamarail._schema.compiler import CompiledSchema
from llamarail._schema.instances import Leaf, Path, leaves_of, may_hold, pointer_to
from llamarail._schema.outline import words_about
from llamarail._schema.quotes import ANY_KIND, is_quoted, kind_of

T = TypeVar("T")


@dataclass(frozen=True)
class _Trace:
    source: Source | None = None
    placer: Placer | None = None
    spans: dict[str, Span] = field(default_factory=dict)
    # Where the part that is being parsed stands in the whole value.
    path: Path = ()
    # Those by which the values with two readings were read.
    conventions: Collection[str] = ()
    # By pointer, where the quoted parts stand, if that has been decided already.
    known: Mapping[str, Span] | None = None


_trace: ContextVar[_Trace | None] = ContextVar("trace", default=None)


def current_source() -> Source | None:
    return (_trace.get() or _Trace()).source


def with_spans(
    convert: Callable[[str], T], text: str, conventions: Collection[str]
) -> tuple[T, dict[str, Span]]:
    """A text's value, and by JSON pointer the span of each part that is quoted."""
    with _setting(_trace, trace := _Trace(conventions=conventions)):
        return convert(text), trace.spans


def at_spans(
    convert: Callable[[str], T], text: str, source: Source, spans: Mapping[str, Span]
) -> T:
    """The value of a text whose quoted parts have these spans."""
    with _setting(_trace, _Trace(source, Placer(source), known=spans)):
        return convert(text)


def from_source(source: Source, convert: Callable[..., T], *arguments: Any) -> T:
    """Run `convert`, and let the quotes that it reads find their places in a source."""
    trace = _trace.get() or _Trace()
    with _setting(_trace, replace(trace, source=source, placer=Placer(source))):
        return convert(*arguments)


@contextmanager
def inside(step: str | int) -> Iterator[None]:
    """Enclose the parsing of the part of a value that has this key or index."""
    trace = _trace.get() or _Trace()
    with _setting(_trace, replace(trace, path=(*trace.path, step))):
        yield


@contextmanager
def placed_quotes(
    text: str, schema: CompiledSchema, document: Callable[[], Any]
) -> Iterator[dict[Path, Quote]]:
    """Enclose the validation of a JSON text. Its spans count only if that succeeds."""
    trace = _trace.get()
    if not (trace and trace.source and trace.placer and schema.may_quote):
        yield {}
        return
    source = trace.source
    leaves = {leaf.path: leaf for leaf in leaves_of(text, schema.root)}
    if trace.known is None:
        fields = (Field(it.path, _places(it, source, trace.conventions)) for it in leaves.values())
        spans = trace.placer.place([it for it in fields if it.places], partial(_note_on, document))
    else:
        pointers = {path: pointer_to((*trace.path, *path)) for path in leaves}
        spans = {path: trace.known[it] for path, it in pointers.items() if it in trace.known}
    quotes = {
        path: Quote(leaf.text, spans[path][0], source.places(leaf.text))
        for path, leaf in leaves.items()
        if path in spans
        and type(leaf.text) is str
        and source.text[slice(*spans[path])] == leaf.text
    }
    with _setting(current_supply, QuoteSupply(quotes.values(), source.quote)):
        yield quotes
    trace.spans.update({pointer_to((*trace.path, *path)): span for path, span in spans.items()})


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def likely_places(leaf: Leaf, source: Source) -> list[Span]:
    """Where the source has a leaf, whether or not it had to be quoted."""
    kinds = {kind_of(it) for it in leaf.shapes if may_hold(it, leaf.text)} - {"", ANY_KIND}
    spelled = [span for kind in kinds for span in source.places_of_value(kind, leaf.text, ())]
    return sorted(spelled) or source.places(leaf.text)


def _places(leaf: Leaf, source: Source, conventions: Collection[str]) -> list[Span]:
    """Where the source has a leaf, if the schema wants it quoted."""
    places: set[Span] = set()
    for kind in {kind_of(it) for it in leaf.shapes if is_quoted(it) and may_hold(it, leaf.text)}:
        places.update(
            source.places_of_value(kind, leaf.text, conventions)
            if kind
            else source.exact_places(leaf.text)
        )
    return sorted(places)


def _note_on(document: Callable[[], Any], path: Path) -> str:
    _, notes = words_about(document(), tuple(map(str, path)))
    return " ".join(notes)
