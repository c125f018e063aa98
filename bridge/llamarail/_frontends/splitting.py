"""Finds which part of a composed constraint wrote which span of a finished text."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache
from typing import Any, TypeVar

from llamarail._compiled import Compiled
from llamarail._engine.vocabulary import byte_vocabulary
from llamarail._errors import ConstraintError
from llamarail._grounding.tracing import current_source

State = TypeVar("State", bound=Hashable)
Label = TypeVar("Label")


def match_ends(
    part: Compiled[Any], data: bytes, start: int, may_end: Callable[[int], bool]
) -> Iterator[int]:
    """In rising order, each offset where a match from `start` ends, if `may_end` allows it."""
    if (bound := with_current_source(part)) is None:
        return
    matcher = bound.text_matcher(byte_vocabulary())
    for offset in range(start, len(data) + 1):
        if may_end(offset) and matcher.is_accepting:
            yield offset
        if offset == len(data) or not matcher.accept_token(data[offset]):
            return


def first_path(
    start: State,
    moves: Callable[[State], Iterable[tuple[Label, State]]],
    is_goal: Callable[[State], bool],
) -> list[Label]:
    """The labels on the way to a goal, by depth-first search. There must be a way."""
    labels: list[Label] = []
    stack, seen, state = [iter(moves(start))], {start}, start
    while not is_goal(state):
        if move := next((it for it in stack[-1] if it[1] not in seen), None):
            label, state = move
            labels.append(label)
            seen.add(state)
            stack.append(iter(moves(state)))
        else:
            del stack[-1], labels[-1]
    return labels


def with_current_source(part: Compiled[Any]) -> Compiled[Any] | None:
    """A part with its quotes bound as those of the whole are, or None if no span fits them."""
    source = current_source()
    return _bound(part, source.text, source.locale) if source and part.needs_source else part


@lru_cache(maxsize=32)
def _bound(part: Compiled[Any], source: str, locale: str | None) -> Compiled[Any] | None:
    try:
        return part.in_locale(locale).bind(source)
    except ConstraintError:
        return None
