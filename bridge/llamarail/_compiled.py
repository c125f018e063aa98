"""`Compiled`: what a front end makes of a constraint, and all that later stages ask of it.

The library works on these. Users hold one inside a `Constraint`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from weakref import WeakKeyDictionary

from llamarail._errors import ConstraintError, OutputError, warn
from llamarail._grammar.nodes import NOTHING, Expr, Placeholder, descendants, may_write, rule
from llamarail._grammar.tokens import Token, as_text
from llamarail._grounding.source import Source, SourceError
from llamarail._packages import naming_missing_packages

if TYPE_CHECKING:
    from llamarail._engine.index import Index
    from llamarail._engine.matcher import Matcher
    from llamarail._engine.recognizer import Mismatch, Recognizer
    from llamarail._engine.vocabulary import Vocabulary
    from llamarail._export.ollama.format import OllamaFormat
    from llamarail._grounding.respelling import Respelling, Slots
    from llamarail._schema.compiler import CompiledSchema

T_co = TypeVar("T_co", covariant=True)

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

    parts: Sequence[Compiled[Any]]
    grammar: Expr

    @abstractmethod
    def convert(self, text: str) -> Any:
        """The value of a text that matches."""

    @abstractmethod
    def describe(self, describe: Callable[[Compiled[Any]], str]) -> str:
        """Says what to write, given how to say that of a part."""

    @abstractmethod
    def spell(self, value: Any, spell: Callable[[Any, Compiled[Any]], str]) -> str:
        """The text of a value, given how to write that of a part."""


@dataclass(frozen=True, eq=False, repr=False)
class Compiled(Generic[T_co]):
    """A language, and the value of each of its texts. What follows from them is kept once known."""

    # Until `bind`, it has a placeholder for each quote.
    grammar: Expr
    # Turns a text that matches into the value. It raises OutputError if a validator refuses.
    convert: Callable[[str], T_co]
    # Says what to write, with the whole of the constraint's source. A learned task stores a hash of
    # it, so the words must not change. `_chat/description.py` decides what a model is shown.
    describe: Callable[[], str]
    # Builds the same constraint again. It is what gets pickled.
    rebuild: Callable[[], Compiled[T_co]]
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
    bound_from: Compiled[T_co] | None = None

    _by_locale: dict[str | None, Compiled[T_co]] = field(default_factory=dict, init=False)
    _ollama_formats: dict[str | None, OllamaFormat] = field(default_factory=dict, init=False)
    _bound_tokens: WeakKeyDictionary[Vocabulary, tuple[Expr, Vocabulary]] = field(
        default_factory=WeakKeyDictionary, init=False
    )

    @property
    def relaxed(self) -> tuple[str, ...]:
        if self.composition:
            return tuple(keyword for part in self.composition.parts for keyword in part.relaxed)
        return self.schema.relaxed if self.schema else ()

    @property
    def is_boolean(self) -> bool:
        """Whether the whole answer is true or false. The model is then asked for yes or no."""
        from llamarail._schema.shapes import Boolean

        return self.schema is not None and self.schema.root.shapes == (Boolean(),)

    @cached_property
    def is_plain_pattern(self) -> bool:
        """Whether this is a regex whose texts can stand between quotation marks as they are."""
        return self.pattern is not None and not any(may_write(self.grammar, it) for it in '"\n')

    @cached_property
    def needs_source(self) -> bool:
        return any(type(leaf) is Placeholder for leaf in self._unbound_leaves)

    @cached_property
    def tokens(self) -> list[Token]:
        return [leaf for leaf in self._unbound_leaves if type(leaf) is Token]

    @cached_property
    def _unbound_leaves(self) -> list[Expr]:
        """The leaves that wait for a source or for a vocabulary."""
        if self.is_all_text:
            return []
        kinds = (Placeholder, Token)
        return [node for node in descendants(self.grammar) if type(node) in kinds]

    def _quoted_values(self, slot: Expr) -> list[str]:
        if not self.source:  # An install that only exports lacks the packages that read one.
            return []
        from llamarail._grounding.slots import values_for

        return values_for(slot, self.source)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.rebuild, ()

    # Reading a finished text

    def matches(self, text: str) -> bool:
        self._check_text_is_known()
        return self._recognizer.mismatch(text) is None

    def parse(self, text: str) -> T_co:
        self._check_text_is_known()
        return self.parse_output(text)

    def parse_output(self, text: str) -> T_co:
        """`parse`, for a text whose tokens were already held to the constraint."""
        if mismatch := self.mismatch(text):
            raise OutputError(f"the text does not match: {mismatch}", text)
        return self.convert(text)

    def mismatch(self, text: str) -> Mismatch | None:
        """Where a text fails to match. Repeats that are valid, as in a set, are allowed.

        The masks prevent them, but a server's grammar cannot.
        """
        mismatch = self._recognizer.mismatch(text)
        if mismatch and mismatch.is_repeat:
            return self._recognizer_allowing_repeats.mismatch(text)
        return mismatch

    def _check_text_is_known(self) -> None:
        if unknown := [token for token in self.tokens if not token.has_known_text]:
            raise ConstraintError(
                f"only a vocabulary tells which texts match {unknown[0]}: use matcher(vocab)"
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
    def _text_grammar(self) -> Expr:
        return as_text(self.bound_grammar) if self.tokens else self.bound_grammar

    # Quotes, and their source

    @property
    def unbound(self) -> Compiled[T_co]:
        return self.bound_from or self

    @property
    def bound_grammar(self) -> Expr:
        if self.needs_source:
            raise ConstraintError("this constraint has a quote, so pass source= with its text")
        return self.grammar

    def bind(self, text: str) -> Compiled[T_co]:
        """This constraint with its quotes drawn from a text, or itself if none is unbound."""
        source = Source(text, self.locale)
        if not self.needs_source:
            return self
        from llamarail._grammar.rewrite import trim
        from llamarail._grounding.slots import filled
        from llamarail._grounding.tracing import from_source

        source.check()

        @cache
        def fill(leaf: Expr) -> Expr:
            return filled(leaf, source) if type(leaf) is Placeholder else leaf

        grammar = trim(self.grammar, fill)
        if grammar is NOTHING:
            raise SourceError(f"no span of the source {text!r:.60} fits a required quote")
        return replace(
            self,
            grammar=grammar,
            convert=partial(from_source, source, self.convert),
            rebuild=partial(Compiled.bind, self, text),
            is_all_text=not self.tokens,
            source=source,
            bound_from=self,
        )

    def with_source(self, source: str | None) -> Compiled[T_co]:
        """`bind`, for a front end's optional `source` argument."""
        if source is None:
            return self
        if (bound := self.bind(source)) is self:
            warn("source= has no effect, as the constraint has no quote")
        return bound

    @cached_property
    def with_any_source(self) -> Compiled[Any]:
        """It matches the texts that this would under some source."""
        if not self.needs_source:
            return self
        from llamarail._grammar.rewrite import trim
        from llamarail._grounding.slots import unsourced

        return of_grammar(trim(self.grammar, unsourced))

    def in_locale(self, locale: str | None) -> Compiled[T_co]:
        """The same constraint, for sources that spell their values as a locale does."""
        if locale in (None, self.locale):
            return self
        if source := self.source:
            return self.unbound.in_locale(locale).bind(source.text)
        if locale not in self._by_locale:
            rebuild = partial(Compiled.in_locale, self, locale)
            self._by_locale[locale] = replace(self, locale=locale, rebuild=rebuild)
        return self._by_locale[locale]

    def respelling(self, shown: str) -> Respelling | None:
        """What else a model that is shown a text may write, if the text gives it anything."""
        if not (slots := self.unbound.slots).nodes:
            return None
        from llamarail._grounding.respelling import Respelling

        quoted, locale = self.source, self.locale
        read = quoted if quoted and quoted.text == shown else Source(shown[-_SEARCHED:], locale)
        respelling = Respelling(slots, quoted or read, read)
        return respelling if respelling.is_wider else None

    @cached_property
    def slots(self) -> Slots:
        with naming_missing_packages():
            from llamarail._grounding.respelling import Slots
            from llamarail._schema.quotes import ANY_KIND

        kind = ANY_KIND if self.is_plain_pattern else "boolean" if self.is_boolean else ""
        return Slots(rule("answer", self.grammar, kind) if kind else self.grammar)

    # Masks and exports

    def matcher(self, vocab: Vocabulary) -> Matcher:
        with naming_missing_packages():
            from llamarail._engine.matcher import Matcher

        return Matcher(self.index(vocab))

    def text_matcher(self, vocab: Vocabulary) -> Matcher:
        """A cursor in the printed output, where a token terminal is the text that it prints."""
        from llamarail._engine.index import index_for
        from llamarail._engine.matcher import Matcher

        return Matcher(index_for(self._text_grammar, vocab))

    def index(self, vocab: Vocabulary) -> Index:
        from llamarail._engine.index import index_for
        from llamarail._engine.tokens import bind_tokens
        from llamarail._engine.vocabulary import Vocabulary

        if not self.tokens or not isinstance(vocab, Vocabulary):
            return index_for(self.bound_grammar, vocab)
        if vocab not in self._bound_tokens:
            self._bound_tokens[vocab] = bind_tokens(self.bound_grammar, self.tokens, vocab)
        return index_for(*self._bound_tokens[vocab])

    @cached_property
    def gbnf(self) -> str:
        from llamarail._export.gbnf.writer import write_gbnf
        from llamarail._grammar.memoryless import unexported_keywords

        if unexported := unexported_keywords(self.bound_grammar):
            warn(f"the GBNF will not enforce {'; '.join(unexported)}")
        return write_gbnf(self.bound_grammar)

    def ollama_format(
        self, key: str | None = None, respelling: Respelling | None = None
    ) -> OllamaFormat:
        """With a `key`, the value stands under it in an object."""
        from llamarail._export.ollama.format import ollama_format

        if self.tokens:
            raise ConstraintError(f"Ollama cannot enforce a token rule, such as {self.tokens[0]}")
        schema, known = self.schema, self._ollama_formats
        if key not in known:
            lowered = ollama_format(self.bound_grammar, schema, self._quoted_values, key)
            if lowered.unenforced and not known:
                warn(f"Ollama will not enforce {'; '.join(lowered.unenforced)}")
            known[key] = lowered
        if respelling is None:
            return known[key]
        is_whole = respelling.slots is self.unbound.slots
        grammar = respelling.grammar if is_whole else self.bound_grammar
        return ollama_format(grammar, schema, respelling.texts_for, key)


def of_grammar(grammar: Expr) -> Compiled[str]:
    """A constraint whose value is its text."""
    return Compiled(grammar, str, str, partial(of_grammar, grammar))
