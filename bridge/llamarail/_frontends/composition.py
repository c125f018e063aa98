"""`template`, `repeat` and `|`: constraints made of other constraints.

The parts' grammars become one, so masks and exports know nothing of parts. Only the finished text
is split among them, and each part reads its own span.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from string import Formatter
from typing import Any

from llamarail._compiled import Compiled, Composition
from llamarail._engine.vocabulary import byte_vocabulary
from llamarail._errors import ConstraintError, OutputError
from llamarail._grammar import nodes
from llamarail._grammar.limits import check_source
from llamarail._grounding.tracing import current_source, inside
from llamarail._schema.compiler import CompiledSchema
from llamarail._schema.shapes import Schema

Part = Compiled[Any]
Describe = Callable[[Part], str]
Spell = Callable[[Any, Part], str]
# How many parts or items have been read, and the byte offset where the next one starts.
_Progress = tuple[int, int]
# The span of the next part or item, and the progress after it.
_Move = tuple[str, _Progress]


def template(text: str, parts: Mapping[str, Part]) -> Compiled[dict[str, Any]]:
    _check_literal(text, "the template")
    literals, names = _fields_of(text)
    if missing := [name for name in names if name not in parts]:
        raise ConstraintError(f"the template has {{{missing[0]}}}, but no part of that name")
    if unused := [name for name in parts if name not in names]:
        raise ConstraintError(f"the part {unused[0]!r} has no {{{unused[0]}}} in the template")
    named = {name: parts[name] for name in names}
    return _constraint(_Template(literals, named), partial(template, text, named))


def repeat(item: Part, separator: str, min: int, max: int | None) -> Compiled[list[Any]]:
    _check_literal(separator, "the separator")
    for name, count in (("min", min), ("max", 0 if max is None else max)):
        if type(count) is not int or count < 0:
            raise ValueError(f"{name} must be an integer of at least 0, not {count!r}")
    if max is not None and max < min:
        raise ValueError(f"min={min} is above max={max}")
    rebuild = partial(repeat, item, separator, min, max)
    return _constraint(_Repetition(item, separator, min, max), rebuild)


def either(*sides: Part) -> Compiled[Any]:
    """The texts of all the sides. The value is that of the first side which takes the text."""
    parts: list[Part] = []
    for side in sides:
        inner = side.composition
        # Flatten a nested `|`, unless binding a source has changed its grammar.
        is_flat = isinstance(inner, _Either) and inner.grammar is side.grammar
        parts += inner.parts if inner and is_flat else [side]
    return _constraint(_Either(parts), partial(either, *parts), _union_schema(parts))


def has_repeat(constraint: Part) -> bool:
    composition = constraint.composition
    parts = composition.parts if composition else ()
    return isinstance(composition, _Repetition) or any(map(has_repeat, parts))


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


class _Template(Composition):
    def __init__(self, literals: Sequence[str], parts: Mapping[str, Part]) -> None:
        self._literals = literals
        self._names = list(parts)
        self.parts = list(parts.values())
        pieces = [nodes.text(literals[0])]
        for (name, part), literal in zip(parts.items(), literals[1:], strict=True):
            pieces += [_as_rule(name, part), nodes.text(literal)]
        self.grammar = nodes.seq(*pieces)

    def convert(self, text: str) -> dict[str, Any]:
        data, literals = text.encode(), [literal.encode() for literal in self._literals]

        def moves(progress: _Progress) -> Iterator[_Move]:
            index, start = progress
            if index < len(self.parts):
                after = literals[index + 1]
                ends = match_ends(self.parts[index], data, start, partial(data.startswith, after))
                for end in ends if after else reversed(list(ends)):
                    yield data[start:end].decode(), (index + 1, end + len(after))

        if len(self.parts) == 1:
            spans = [text.removeprefix(self._literals[0]).removesuffix(self._literals[1])]
        else:
            spans = _split((0, len(literals[0])), moves, (len(self.parts), len(data)).__eq__)
        return {
            name: _read(part, span, name, text)
            for name, part, span in zip(self._names, self.parts, spans, strict=True)
        }

    def describe(self, describe: Describe) -> str:
        form = self._joined(f"{{{name}}}" for name in self._names)
        notes = (
            f"For {{{name}}}: {note}"
            for name, part in zip(self._names, self.parts, strict=True)
            if (note := describe(part))
        )
        return "\n\n".join([f"Answer in exactly this form:\n{form}", *notes])

    def spell(self, value: Any, spell: Spell) -> str:
        if not isinstance(value, Mapping) or value.keys() != set(self._names):
            raise TypeError(f"expected a dict with the keys {self._names}, not {value!r:.80}")
        return self._joined(map(spell, map(value.get, self._names), self.parts))

    def _joined(self, spans: Iterable[str]) -> str:
        return "".join(map(str.__add__, self._literals, [*spans, ""]))


class _Repetition(Composition):
    def __init__(self, item: Part, separator: str, low: int, high: int | None) -> None:
        self._separator, self._low, self._high = separator, low, high
        self.parts = [item]
        body = _as_rule("item", item)
        later = nodes.seq(nodes.text(separator), body)
        some = nodes.seq(body, nodes.repeat(later, max(low - 1, 0), high and high - 1))
        self.grammar = nodes.EMPTY if high == 0 else some if low else nodes.optional(some)

    def convert(self, text: str) -> list[Any]:
        data, separator, (item,) = text.encode(), self._separator.encode(), self.parts

        def may_end(offset: int) -> bool:
            return offset == len(data) or data.startswith(separator, offset)

        def moves(progress: _Progress) -> Iterator[_Move]:
            count, offset = progress
            start = offset + len(separator) * (count > 0)
            if count == self._high:
                return
            # Without a maximum, all counts past the minimum are alike.
            after = count + 1 if self._high else min(count + 1, max(self._low, 1))
            ends = match_ends(item, data, start, may_end)
            for end in ends if separator else reversed(list(ends)):
                if separator or end > start or count < self._low:
                    yield data[start:end].decode(), (after, end)

        spans = _split((0, 0), moves, lambda at: at[0] >= self._low and at[1] == len(data))
        return [_read(item, span, n, text) for n, span in enumerate(spans)]

    def describe(self, describe: Describe) -> str:
        low, high = self._low, self._high
        count = f"at least {low}" if high is None else low if low == high else f"{low} to {high}"
        between = f", with {self._separator!r} between them" * bool(self._separator)
        lines = [f"Answer with {count if low or high is not None else 'the'} items{between}."]
        if note := describe(self.parts[0]):
            lines.append(f"For each item: {note}")
        return "\n\n".join(lines)

    def spell(self, value: Any, spell: Spell) -> str:
        if not isinstance(value, list | tuple):
            raise TypeError(f"expected a list, not {value!r:.80}")
        return self._separator.join(spell(item, self.parts[0]) for item in value)


class _Either(Composition):
    def __init__(self, sides: Sequence[Part]) -> None:
        self.parts = sides
        self.grammar = nodes.alt(*(side.grammar for side in sides))

    def convert(self, text: str) -> Any:
        # The opening literal often leaves one side, which saves building recognizers.
        sides = [it for it in self.parts if text.startswith(_opening(it.grammar))]
        if len(sides) == 1:
            return sides[0].convert(text)
        refusals = []
        for side in sides:
            if (bound := with_current_source(side)) and not bound.mismatch(text):
                try:
                    return side.convert(text)
                except OutputError as refusal:
                    refusals.append(refusal)
        raise refusals[0]

    def describe(self, describe: Describe) -> str:
        ways = (f"{number}. {describe(side)}" for number, side in enumerate(self.parts, 1))
        return "\n\n".join(["Answer in one of these ways:", *ways])

    def spell(self, value: Any, spell: Spell) -> str:
        faults = []
        for side in self.parts:
            try:
                return spell(value, side)
            except (TypeError, OutputError) as fault:
                faults.append(str(fault))
        raise OutputError(f"no side takes {value!r:.80}: {'; '.join(faults)}")


def _constraint(
    composition: Composition, rebuild: Callable[[], Part], schema: CompiledSchema | None = None
) -> Compiled[Any]:
    return Compiled(
        composition.grammar,
        composition.convert,
        partial(composition.describe, lambda part: part.describe()),
        rebuild,
        schema,
        composition=composition,
        locale=next(filter(None, (part.locale for part in composition.parts)), None),
    )


def _union_schema(sides: Sequence[Part]) -> CompiledSchema | None:
    """Sides that all write JSON alike are still JSON, which Ollama takes as a schema."""
    schemas = [schema for side in sides if (schema := side.schema)]
    if len(schemas) < len(sides) or len({(it.whitespace, it.extra_keys) for it in schemas}) > 1:
        return None
    return replace(
        schemas[0],
        grammar=nodes.alt(*(schema.grammar for schema in schemas)),
        root=Schema(lambda: tuple(shape for schema in schemas for shape in schema.root.shapes)),
        relaxed=tuple(keyword for schema in schemas for keyword in schema.relaxed),
    )


def _fields_of(text: str) -> tuple[list[str], list[str]]:
    """The literal texts of a template, and the names that stand between them."""
    literals, names = [""], list[str]()
    hint = "write {name} for a part, and {{ or }} for a brace"
    try:
        fields = list(Formatter().parse(text))
    except ValueError as error:
        raise ConstraintError(f"the template cannot be read ({error}): {hint}") from None
    for literal, name, specification, conversion in fields:
        literals[-1] += literal
        if name is None:
            continue
        if specification or conversion or not name.isidentifier():
            raise ConstraintError(f"the field {name!r} of the template is no plain name: {hint}")
        if name in names:
            raise ConstraintError(f"the template has {{{name}}} twice: give each its own name")
        names.append(name)
        literals.append("")
    return literals, names


def _check_literal(text: object, what: str) -> None:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {type(text).__name__}")
    check_source(text)
    if not nodes.is_encodable(text):
        raise ConstraintError(f"{what} holds a lone surrogate, which has no UTF-8 form")


def _as_rule(name: str, part: Part) -> nodes.Expr:
    grammar = part.grammar
    return grammar if type(grammar) is nodes.Rule else nodes.rule(name, grammar)


def _opening(grammar: nodes.Expr) -> str:
    """Literal text that every match starts with. It may be empty."""
    first = grammar.parts[0] if type(grammar) is nodes.Seq else grammar
    return first.text if type(first) is nodes.Text else ""


def _read(part: Part, span: str, step: str | int, whole: str) -> Any:
    try:
        with inside(step):
            return part.convert(span)
    except OutputError as error:
        place = step if isinstance(step, str) else f"item {step}"
        raise OutputError(f"in {place}: {error}", whole) from error


def _split(
    start: _Progress,
    moves: Callable[[_Progress], Iterator[_Move]],
    is_done: Callable[[_Progress], bool],
) -> list[str]:
    """The first spans that lead to the end, by depth-first search. There must be some."""
    spans: list[str] = []
    stack, seen, progress = [moves(start)], {start}, start
    while not is_done(progress):
        if move := next((it for it in stack[-1] if it[1] not in seen), None):
            span, progress = move
            spans.append(span)
            seen.add(progress)
            stack.append(moves(progress))
        else:
            del stack[-1], spans[-1]
    return spans
