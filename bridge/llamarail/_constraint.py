"""`Constraint`: a compiled language, and the ways to use it."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar, overload
from weakref import WeakKeyDictionary

from llamarail._errors import ConstraintError, OutputError, warn
from llamarail._grammar.nodes import NOTHING, Expr, Placeholder, descendants, may_write, rule
from llamarail._grammar.tokens import Token, as_text
from llamarail._grounding.source import Source, SourceError
from llamarail._packages import naming_missing_packages

if TYPE_CHECKING:
    from llama_cpp import Llama
    from llama_cpp import LogitsProcessor as Processor

    from llamarail._backends.llama.callback import LogitsProcessor
    from llamarail._engine.index import Index
    from llamarail._engine.matcher import Matcher
    from llamarail._engine.recognizer import Mismatch, Recognizer
    from llamarail._engine.vocabulary import Vocabulary
    from llamarail._export.ollama.format import OllamaFormat
    from llamarail._grounding.respelling import Respelling, Slots
    from llamarail._schema.compiler import CompiledSchema

T_co = TypeVar("T_co", covariant=True)
Other = TypeVar("Other")

# Values that need not be quoted are looked for in the last so many characters of a chat. A prompt
# that is far too long for the context is then still refused quickly.
_SEARCHED = 200_000

# Pydantic's validation context, for the call whose output is being parsed.
validation_context: ContextVar[Any] = ContextVar("validation_context", default=None)


@contextmanager
def validating_in(context: Any) -> Iterator[None]:
    token = validation_context.set(context)
    try:
        yield
    finally:
        validation_context.reset(token)


class Composition(ABC):
    """How a constraint is made of others."""

    parts: Sequence[Constraint[Any]]
    grammar: Expr

    @abstractmethod
    def convert(self, text: str) -> Any:
        """The value of a text that matches."""

    @abstractmethod
    def describe(self, describe: Callable[[Constraint[Any]], str]) -> str:
        """Says what to write, given how to say that of a part."""

    @abstractmethod
    def spell(self, value: Any, spell: Callable[[Any, Constraint[Any]], str]) -> str:
        """The text of a value, given how to write that of a part."""


@dataclass(frozen=True)
class Definition(Generic[T_co]):
    """What a front end knows about a constraint. Back ends read it as `constraint._definition`."""

    grammar: Expr
    # Turns a text that matches into the value. It raises OutputError if a validator refuses.
    convert: Callable[[str], T_co]
    # Says what to write, for the model's prompt.
    describe: Callable[[], str]
    # Builds the same constraint again. It is what gets pickled.
    rebuild: Callable[[], Constraint[T_co]]
    # Set where the output is JSON.
    schema: CompiledSchema | None = None
    # Gives the JSON Schema of the output, where there is one.
    document: Callable[[], Any] | None = None
    # Set for a choice.
    options: tuple[str, ...] = ()
    # Set for a regex.
    pattern: str | None = None
    composition: Composition | None = None
    # Set where every leaf of the grammar is known to be text, which saves looking at them all.
    is_all_text: bool = False
    # How a source spells its dates and numbers, if the caller has said.
    locale: str | None = None
    # Set once the quotes have a source, with the constraint that had none.
    source: Source | None = None
    unbound: Constraint[T_co] | None = None


class Constraint(Generic[T_co]):
    """The texts that a model may write, and the value that each stands for.

    Build one with `regex`, `choice`, `json_schema`, `typed`, `tools`, `gbnf` or `from_fsm`, and
    compose them with `template`, `repeat` and `|`. It is immutable, picklable and safe to share
    between threads.
    """

    # Builds `a | b`. That takes the front ends, which import this file, so the package supplies it.
    _either: ClassVar[Callable[[object, object], Constraint[Any]]]

    def __init__(self, definition: Definition[T_co]) -> None:
        self._definition = definition

    @overload
    def __or__(self, other: Constraint[Other] | type[Other]) -> Constraint[T_co | Other]: ...
    @overload
    def __or__(self, other: object) -> Constraint[Any]: ...
    def __or__(self, other: object) -> Constraint[Any]:
        """The texts of both sides. The value is that of the first side which takes the text."""
        return Constraint._either(self, other)

    def __ror__(self, other: object) -> Constraint[Any]:
        return Constraint._either(other, self)

    @property
    def relaxed(self) -> tuple[str, ...]:
        """The keywords that `strict=False` left to be checked on the finished value."""
        schema, composition = self._definition.schema, self._definition.composition
        if composition:
            return tuple(keyword for part in composition.parts for keyword in part.relaxed)
        return schema.relaxed if schema else ()

    def matches(self, text: str) -> bool:
        """Whether the masks would let a model write exactly this text."""
        self._check_text_is_known()
        return self._recognizer.mismatch(text) is None

    def parse(self, text: str) -> T_co:
        """The value that a text stands for. Raises `OutputError` if the text is refused.

        Unlike `matches`, it takes a repeated key or item where that is valid, as in a set.
        """
        self._check_text_is_known()
        return self._parse_output(text)

    def to_gbnf(self) -> str:
        """A GBNF grammar for llama.cpp's own sampler, with keys in the declared order."""
        return self._gbnf

    def to_ollama_format(self) -> dict[str, Any]:
        """A schema for Ollama's `format` field. It warns of whatever Ollama will not enforce."""
        return copy.deepcopy(self._ollama_format().schema)

    def logits_processor(
        self,
        llm: Llama,
        *,
        before: Iterable[Processor] = (),
        on_limit: Literal["raise", "close"] = "raise",
        max_tokens: int | None = None,
    ) -> LogitsProcessor:
        """The `logits_processor` argument for `create_completion` or `create_chat_completion`.

        `before` holds other processors, which run ahead of the mask. With `on_limit="close"` the
        masks steer to a valid ending within `max_tokens`.
        """
        with naming_missing_packages():
            from llamarail._backends.llama.callback import LogitsProcessor

        return LogitsProcessor(
            self.matcher, llm, before=before, on_limit=on_limit, max_tokens=max_tokens
        )

    def matcher(self, vocab: Vocabulary) -> Matcher:
        """A cursor for one generation, at the start of the text."""
        with naming_missing_packages():
            from llamarail._engine.matcher import Matcher

        return Matcher(self._index(vocab))

    def precompute(self, vocab: Vocabulary) -> None:
        """Build every mask now. Raises `ConstraintError` if they do not fit the cache."""
        self._index(vocab).precompute()

    def _index(self, vocab: Vocabulary) -> Index:
        from llamarail._engine.index import index_for
        from llamarail._engine.tokens import bind_tokens
        from llamarail._engine.vocabulary import Vocabulary

        if not self._tokens or not isinstance(vocab, Vocabulary):
            return index_for(self._grammar, vocab)
        if vocab not in self._bound_tokens:
            self._bound_tokens[vocab] = bind_tokens(self._grammar, self._tokens, vocab)
        return index_for(*self._bound_tokens[vocab])

    def _text_matcher(self, vocab: Vocabulary) -> Matcher:
        """A cursor in the printed output, where a token terminal is the text that it prints."""
        from llamarail._engine.index import index_for
        from llamarail._engine.matcher import Matcher

        return Matcher(index_for(self._text_grammar, vocab))

    def _parse_output(self, text: str) -> T_co:
        """`parse`, for a text whose tokens were already held to the constraint."""
        if mismatch := self._mismatch(text):
            raise OutputError(f"the text does not match: {mismatch}", text)
        return self._definition.convert(text)

    def _check_text_is_known(self) -> None:
        if unknown := [token for token in self._tokens if not token.has_known_text]:
            raise ConstraintError(
                f"only a vocabulary tells which texts match {unknown[0]}: use matcher(vocab)"
            )

    def _with_source(self, source: str | None) -> Constraint[T_co]:
        """`_bind`, for a front end's optional `source` argument."""
        if source is None:
            return self
        if (bound := self._bind(source)) is self:
            message = "source= has no effect, as the constraint has no quote"
            warn(message)
        return bound

    def _in_locale(self, locale: str | None) -> Constraint[T_co]:
        """The same constraint, for sources that spell their values as a locale does."""
        if locale in (None, self._definition.locale):
            return self
        if source := self._definition.source:
            return self._unbound._in_locale(locale)._bind(source.text)
        if locale not in self._by_locale:
            rebuild = partial(_rebuilt_in_locale, self._definition.rebuild, locale)
            definition = replace(self._definition, locale=locale, rebuild=rebuild)
            self._by_locale[locale] = Constraint(definition)
        return self._by_locale[locale]

    def _bind(self, text: str) -> Constraint[T_co]:
        """This constraint with its quotes drawn from a text, or itself if none is unbound."""
        unbound, source = self._definition, Source(text, self._definition.locale)
        if not self._needs_source:
            return self
        from llamarail._grammar.rewrite import trim
        from llamarail._grounding.slots import filled
        from llamarail._grounding.tracing import from_source

        source.check()

        @cache
        def fill(leaf: Expr) -> Expr:
            return filled(leaf, source) if type(leaf) is Placeholder else leaf

        grammar = trim(unbound.grammar, fill)
        if grammar is NOTHING:
            raise SourceError(f"no span of the source {text!r:.60} fits a required quote")
        bound = Constraint(
            replace(
                unbound,
                grammar=grammar,
                convert=partial(from_source, source, unbound.convert),
                rebuild=partial(Constraint._bind, self, text),
                source=source,
                unbound=self,
            )
        )
        bound._unbound_leaves = list(self._tokens)
        return bound

    def _respelling(self, shown: str) -> Respelling | None:
        """What else a model that is shown a text may write, if the text gives it anything."""
        if not (slots := self._unbound._slots).nodes:
            return None
        from llamarail._grounding.respelling import Respelling

        quoted, locale = self._definition.source, self._definition.locale
        read = quoted if quoted and quoted.text == shown else Source(shown[-_SEARCHED:], locale)
        respelling = Respelling(slots, quoted or read, read)
        return respelling if respelling.is_wider else None

    @property
    def _unbound(self) -> Constraint[T_co]:
        return self._definition.unbound or self

    @cached_property
    def _with_any_source(self) -> Constraint[Any]:
        """It matches the texts that this would under some source."""
        if not self._needs_source:
            return self
        from llamarail._grammar.rewrite import trim
        from llamarail._grounding.slots import unsourced

        return of_grammar(trim(self._definition.grammar, unsourced))

    @cached_property
    def _by_locale(self) -> dict[str | None, Constraint[T_co]]:
        return {}

    @cached_property
    def _is_plain_pattern(self) -> bool:
        """Whether this is a regex whose texts can stand between quotation marks as they are."""
        grammar = self._definition.grammar
        is_pattern = self._definition.pattern is not None
        return is_pattern and not any(may_write(grammar, it) for it in '"\n')

    @property
    def _is_boolean(self) -> bool:
        """Whether the whole answer is true or false. The model is then asked for yes or no."""
        from llamarail._schema.shapes import Boolean

        schema = self._definition.schema
        return schema is not None and schema.root.shapes == (Boolean(),)

    @cached_property
    def _slots(self) -> Slots:
        with naming_missing_packages():
            from llamarail._grounding.respelling import Slots
            from llamarail._schema.quotes import ANY_KIND

        grammar = self._definition.grammar
        kind = ANY_KIND if self._is_plain_pattern else "boolean" if self._is_boolean else ""
        return Slots(rule("answer", grammar, kind) if kind else grammar)

    @cached_property
    def _unbound_leaves(self) -> list[Expr]:
        """The leaves that wait for a source or for a vocabulary."""
        if self._definition.is_all_text:
            return []
        kinds = (Placeholder, Token)
        return [node for node in descendants(self._definition.grammar) if type(node) in kinds]

    @cached_property
    def _needs_source(self) -> bool:
        return any(type(leaf) is Placeholder for leaf in self._unbound_leaves)

    @cached_property
    def _tokens(self) -> list[Token]:
        return [leaf for leaf in self._unbound_leaves if type(leaf) is Token]

    @cached_property
    def _bound_tokens(self) -> WeakKeyDictionary[Vocabulary, tuple[Expr, Vocabulary]]:
        return WeakKeyDictionary()

    @cached_property
    def _text_grammar(self) -> Expr:
        return as_text(self._grammar) if self._tokens else self._grammar

    @property
    def _grammar(self) -> Expr:
        if self._needs_source:
            raise ConstraintError("this constraint has a quote, so pass source= with its text")
        return self._definition.grammar

    def _mismatch(self, text: str) -> Mismatch | None:
        """Where a text fails to match. Repeats that are valid, as in a set, are allowed.

        The masks prevent them, but a server's grammar cannot.
        """
        mismatch = self._recognizer.mismatch(text)
        return (
            self._recognizer_allowing_repeats.mismatch(text)
            if mismatch and mismatch.is_repeat
            else mismatch
        )

    @cached_property
    def _recognizer(self) -> Recognizer:
        with naming_missing_packages():
            from llamarail._engine.recognizer import Recognizer

        return Recognizer(self._text_grammar)

    @cached_property
    def _recognizer_allowing_repeats(self) -> Recognizer:
        from llamarail._engine.recognizer import Recognizer
        from llamarail._grammar.memoryless import with_harmless_repeats

        return Recognizer(with_harmless_repeats(self._text_grammar))

    @cached_property
    def _gbnf(self) -> str:
        from llamarail._export.gbnf.writer import write_gbnf
        from llamarail._grammar.memoryless import unexported_keywords

        if unexported := unexported_keywords(self._grammar):
            message = f"the GBNF will not enforce {'; '.join(unexported)}"
            warn(message)
        return write_gbnf(self._grammar)

    def _ollama_format(
        self, key: str | None = None, respelling: Respelling | None = None
    ) -> OllamaFormat:
        """With a `key`, the value stands under it in an object."""
        from llamarail._export.ollama.format import ollama_format
        from llamarail._grounding.slots import values_for

        if self._tokens:
            raise ConstraintError(f"Ollama cannot enforce a token rule, such as {self._tokens[0]}")
        schema, known = self._definition.schema, self._ollama_formats
        if key not in known:
            texts_for = partial(values_for, source=self._definition.source or Source(""))
            lowered = ollama_format(self._grammar, schema, texts_for, key)
            if lowered.unenforced and not known:
                warn(f"Ollama will not enforce {'; '.join(lowered.unenforced)}")
            known[key] = lowered
        if respelling is None:
            return known[key]
        is_whole = respelling.slots is self._unbound._slots
        grammar = respelling.grammar if is_whole else self._grammar
        return ollama_format(grammar, schema, respelling.texts_for, key)

    @cached_property
    def _ollama_formats(self) -> dict[str | None, OllamaFormat]:
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        return self._definition.rebuild, ()


def of_grammar(grammar: Expr) -> Constraint[str]:
    """A constraint whose value is its text."""
    return Constraint(Definition(grammar, str, str, partial(of_grammar, grammar)))


def _rebuilt_in_locale(rebuild: Callable[[], Constraint[Other]], locale: str) -> Constraint[Other]:
    return rebuild()._in_locale(locale)
