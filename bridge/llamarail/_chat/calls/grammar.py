"""The grammar of some tools' calls in one syntax."""

import re
from collections.abc import Mapping
from functools import cache

from llamarail._chat.calls.syntax import CallField, Form, Layout
from llamarail._grammar import nodes, tokens
from llamarail._grammar.nodes import Expr
from llamarail._regex.compiler import compile_regex
from llamarail._schema.spelling import escape


class Literals:
    """Writes a syntax's own texts, in which the model's special tokens are tokens."""

    def __init__(self, special_tokens: Mapping[str, int]) -> None:
        self._special = special_tokens
        longest_first = sorted(special_tokens, key=len, reverse=True)
        self._pattern = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self.text = cache(self._text)

    def form(self, form: Form, name: str = "") -> Expr:
        def piece(part: str | CallField) -> Expr:
            if part is CallField.NAME:
                return nodes.text(escape(name))
            return _field_grammar(part) if isinstance(part, CallField) else self.text(part)

        return nodes.seq(*map(piece, form))

    def _text(self, text: str) -> Expr:
        return nodes.seq(*map(self._token_or_text, self._pattern.split(text)))

    def _token_or_text(self, text: str) -> Expr:
        token = self._special.get(text)
        return nodes.text(text) if token is None else tokens.token(((token, token),), text)


def calls_grammar(
    layouts: tuple[Layout, ...], arguments: Mapping[str, Expr], literals: Literals
) -> Expr:
    """`arguments` has the grammar of each tool's arguments, by its name."""

    def any_call(form: Form) -> Expr:
        shared = form.index(CallField.NAME)
        calls = (nodes.seq(literals.form(form[shared:], it), arguments[it]) for it in arguments)
        return nodes.seq(literals.form(form[:shared]), nodes.rule("call", nodes.alt(*calls)))

    def laid_out(layout: Layout) -> Expr:
        more = nodes.repeat(any_call(layout.later)) if layout.later else nodes.EMPTY
        return nodes.seq(any_call(layout.first), more, literals.form(layout.end))

    return nodes.rule("calls", nodes.alt(*map(laid_out, layouts)))


@cache
def _field_grammar(slot: CallField) -> Expr:
    return compile_regex(slot.value)
