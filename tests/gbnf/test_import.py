import pickle
import random
import re
import warnings

import numpy as np
import pytest

import llamarail as lr
from llamarail._gbnf.parser import parse_gbnf
from llamarail._grammar import nodes
from llamarail._grammar.limits import at_most
from tests.support.samples import all_texts, example_grammar, random_grammar

SYNTAX = [
    (r'root ::= "\x41\u00e9\U0001F980\t\r\n\\\"\[\]"', ['Aé🦀\t\r\n\\"[]'], ["A"]),
    (r"root ::= [a-c-] [^a-z] [\]\-] [+-]", ["-é]+", "bA--"], ["dA]+", "aa]+"]),
    ('root ::= . [] [^] "x"', ["\nx", "éx"], ["x"]),
    ('root ::= "ab"{2} "c"{ 1 , 2 } "d"{1,}', ["ababcd", "ababccddd"], ["abbcd", "ababcccd"]),
    ('root ::= "a"{2}{2} "b"?+', ["aaaa", "aaaabb"], ["aa"]),
    ('# note\n\nroot ::= # why\n "#" |\n (\n"b" # c\n| )  # end', ["#", "b", ""], ["c"]),
    ('root ::= "a"\nroot ::= "b"', ["b"], ["a"]),
    ('root ::= "a" | stuck | [z-a]\nstuck ::= "b" stuck', ["a"], ["b", "z"]),
]


@pytest.mark.parametrize(("grammar", "accepted", "refused"), SYNTAX)
def test_syntax_means_what_it_does_in_llama_cpp(judge, grammar, accepted, refused):
    constraint = lr.gbnf(grammar)
    for text in accepted + refused:
        assert constraint.matches(text) == (text in accepted), text
        if "?+" not in grammar:  # llama.cpp takes a repeat of an empty match for left recursion.
            assert judge.accepts(grammar, text) == (text in accepted), text


@pytest.mark.parametrize(
    ("grammar", "message"),
    [
        ('root ::= "a" b', "line 1, column 14 of the grammar: rule 'b' is not defined"),
        ('\nroot ::= "a', "line 2, column 10 of the grammar: this '\"' is never closed"),
        ("root ::= [a", "column 10 of the grammar: this '[' is never closed"),
        ('root ::= ("a"\nb ::= "c"', "line 1, column 10 of the grammar: this '(' is never closed"),
        (r"root ::= [\d]", "column 11 of the grammar: GBNF has no escape for 'd'"),
        (r'root ::= "\u12"', r"\u needs 4 hex digits"),
        ('my_rule ::= "a"', "column 3 of the grammar: a name may hold"),
        ('root = "a"', "column 6 of the grammar: expected '::='"),
        ('root ::= "a"\n | "b"', "line 2, column 2 of the grammar: a line cannot start with '|'"),
        ('root ::= "a" |\nb ::= "b"', "line 2, column 3 of the grammar: a rule starts on a line"),
        ('root ::= "a"{,3}', "write {0,n}"),
        ('root ::= "a"{3,2}', "column 13 of the grammar: the lower bound is above"),
        ('root ::= "a"{' + "9" * 5000 + "}", "required repeats"),
        ("root ::= *", "'*' has nothing to repeat"),
        ("root ::= <[12,]>", "column 10 of the grammar: expected token ids"),
        ("root ::= <[9-3]>", "runs backwards"),
        ("root ::= <think", "this '<' starts a token, and is never closed"),
        ('root ::= !"a"', "only a token, such as <[id]> or <name>, can be negated"),
        ('start ::= "a"', "no rule named 'root'"),
        ("", "no rule named 'root'"),
        ('root ::= "a" root', "no text satisfies this grammar"),
        ("root ::= " + "(" * 10_000, "limit of 100 levels of nesting"),
        ('root ::= "a"' + "?" * 10_000, "limit of 100 levels of nesting"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_give_the_place_and_the_cause(grammar, message):
    with pytest.raises(lr.ConstraintError, match=re.escape(message)):
        lr.gbnf(grammar)


def test_only_text_is_taken():
    with pytest.raises(TypeError, match="not bytes"):
        lr.gbnf(b'root ::= "a"')


def test_a_bom_crlf_and_pickling_change_nothing():
    text = example_grammar("sql")
    saved = lr.gbnf("\ufeff" + text.replace("\n", "\r\n"))
    assert pickle.loads(pickle.dumps(saved)).to_gbnf() == lr.gbnf(text).to_gbnf()


def short_texts(source, longest):
    """A grammar's language up to a length, by plain iteration to a fixed point."""
    root = parse_gbnf(source)
    known = {node: set() for node in nodes.descendants(root) if isinstance(node, nodes.Rule)}

    def join(left, right):
        return {a + b for a in left for b in right if len(a + b) <= longest}

    def texts(node):
        match node:
            case nodes.Text():
                return {node.text}
            case nodes.Words():
                return set(node.words)
            case nodes.Chars():
                return {"a", "b"}
            case nodes.Rule():
                return known[node]
            case nodes.Alt():
                return set().union(*map(texts, node.options))
            case nodes.Seq():
                parts = [texts(part) for part in node.parts]
            case nodes.Repeat():
                body = texts(node.body)
                spare = longest if node.max is None else node.max - node.min
                parts = [body] * node.min + [body | {""}] * spare
        result = {""}
        for part in parts:
            result = join(result, part)
        return result

    while (grown := {rule: texts(rule.body) for rule in known}) != known:
        known = grown
    return known[root]


@pytest.mark.parametrize("seed", range(120))
def test_random_grammars_keep_their_language_through_import_and_export(judge, seed):
    source = random_grammar(random.Random(seed))
    language = short_texts(source, 3)
    try:
        constraint = lr.gbnf(source)
    except lr.ConstraintError as error:
        assert "no text satisfies" in str(error) and not language
        return
    # Factoring a very ambiguous grammar takes a share of the budget, however large that is.
    with warnings.catch_warnings(action="ignore", category=lr.LlamarailWarning), at_most(600_000):
        exported = constraint.to_gbnf()
    again = lr.gbnf(exported)
    for text in all_texts("ab", 3):
        assert constraint.matches(text) == again.matches(text) == (text in language), (source, text)
    for text in all_texts("ab", 1):  # On the most ambiguous, llama.cpp needs minutes for more.
        assert judge.accepts(exported, text) == (text in language), (source, text)


def test_left_recursion_works_also_behind_a_nullable_rule():
    constraint = lr.gbnf('root ::= sign root "+" [0-9] | [0-9]\nsign ::= "-"?')
    assert all(map(constraint.matches, ["1", "1+2+3", "-1+2", "--1+2+3"]))
    assert not any(map(constraint.matches, ["-1", "--1+2", "1+"]))


@pytest.mark.parametrize("link", ['"a" r{}', 'r{} "a"', '"a" | r{}'])
def test_thousands_of_chained_rules_import_and_export(judge, link):
    rules = [f"r{i} ::= {link.format(i + 1)}" for i in range(3000)]
    constraint = lr.gbnf("\n".join(["root ::= r0", *rules, 'r3000 ::= "a"']))
    text = "a" if "|" in link else "a" * 3001
    assert constraint.matches(text)
    exported = constraint.to_gbnf()
    assert judge.accepts(exported, text)
    assert not judge.accepts(exported, text + "a")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("arithmetic", "2 * (x + -10) = y / 7"),
        ("json", '{"né": [1.5e3, "\\u00e9 数"], "b": {}}'),
        ("sql", "SELECT name FROM orders WHERE id IN (SELECT id FROM customers) LIMIT 5;"),
        ("ambiguous", "if a then if ab then say hello you. else say bye."),
    ],
)
def test_example_grammars_give_the_masks_of_llama_cpp(judge, name, text):
    grammar = example_grammar(name)
    vocab = lr.Vocabulary.from_llama(judge.llm)
    # llama.cpp matches a control token by its spelling, and never matches NUL.
    departures = [token for token, piece in enumerate(vocab.pieces) if not piece or b"\0" in piece]
    departures = np.setdiff1d(departures, list(vocab.eos_ids))
    matcher = lr.gbnf(grammar).matcher(vocab)
    with judge.load(grammar) as cursor:
        for token in [*judge.tokenize(text), judge.eos]:
            native = np.setdiff1d(cursor.allowed_tokens(), departures)
            assert np.array_equal(native, np.setdiff1d(matcher.allowed_tokens(), departures))
            assert cursor.accept(token) and matcher.accept_token(token)
