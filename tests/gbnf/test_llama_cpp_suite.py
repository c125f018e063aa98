"""The grammars of llama.cpp's own test-grammar-integration.cpp, with its verdicts."""

import ast
import re

import llamarail as lr
from tests.support.templates import grammar_tests

_LEXEME = re.compile(r'R"""\((.*?)\)"""|//[^\n]*|("(?:[^"\\]|\\.)*"|\d+|token|[(){},+])', re.S)
_FIRST_CHARACTER = 100


def as_python(found):
    """Only comments, raw strings and lists are spelled otherwise in C++."""
    raw, same = found.groups("")
    return repr(raw) if raw else {"{": "[", "}": "]"}.get(same, same)


def tokens_of(node):
    """The id and the piece of each token in a sum of strings and `token(...)`. Text has no ids."""
    match node:
        case ast.BinOp(left=left, right=right):
            return tokens_of(left) + tokens_of(right)
        case ast.Call(args=[number]):
            return [(number.value, f"<[{number.value}]>".encode())]
        case ast.Call(args=[number, piece]):
            return [(number.value, piece.value.encode("latin-1"))]
    return [(None, character.encode()) for character in node.value]


def cases():
    for arguments in re.findall(r"(?ms)^ +test_grammar(\(.*?\}\s*\));$", grammar_tests()):
        python = " ".join(map(as_python, _LEXEME.finditer(arguments)))
        _, grammar, passing, failing = ast.parse(python, mode="eval").body.elts
        yield grammar.value, map(tokens_of, passing.elts), map(tokens_of, failing.elts)


def accepts(constraint, tokens):
    """With a vocabulary that has these tokens, each byte, and an end token."""
    pieces = [f"<[{number}]>".encode() for number in range(_FIRST_CHARACTER)]
    pieces += [bytes([byte]) for byte in range(256)]
    ids = []
    for number, piece in tokens:
        if number is None:
            ids += [_FIRST_CHARACTER + byte for byte in piece]
        else:
            ids.append(number)
            pieces[number] = piece
    matcher = constraint.matcher(lr.Vocabulary([*pieces, b""], [len(pieces)]))
    return all(
        token in matcher.allowed_tokens() and matcher.accept_token(token)
        for token in [*ids, len(pieces)]
    )


def test_every_grammar_agrees():
    listed = list(cases())
    assert len(listed) >= 27
    for grammar, passing, failing in listed:
        constraint = lr.gbnf(grammar)
        assert [it for it in passing if not accepts(constraint, it)] == [], grammar
        assert [it for it in failing if accepts(constraint, it)] == [], grammar
