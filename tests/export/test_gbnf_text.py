"""Regexes, choices and grammars, exported and judged by real llama.cpp."""

import os
import random
import re
import subprocess
import sys

import pytest

import llamarail as lr
from llamarail._export.gbnf import ambiguity, counted_machines, portability
from llamarail._export.gbnf.writer import write_gbnf
from llamarail._grammar import nodes
from llamarail._grammar.determinize import determinize
from llamarail._grammar.limits import at_most
from llamarail._grammar.machines import machine
from llamarail._regex.compiler import compile_regex
from tests.support.samples import PROJECT, all_texts, random_regex


@pytest.mark.parametrize("seed", range(150))
def test_random_regexes_agree_with_re(judge, seed):
    pattern = random_regex(random.Random(seed))
    texts = all_texts("abé", 4)
    try:
        exported = lr.regex(pattern).to_gbnf()
    except lr.ConstraintError as error:
        assert "no text satisfies" in str(error)
        assert not any(re.fullmatch(pattern, text) for text in texts)
        return
    again = lr.gbnf(exported)
    for text in texts:
        expected = bool(re.fullmatch(pattern, text))
        assert judge.accepts(exported, text) == again.matches(text) == expected, (pattern, text)


@pytest.mark.parametrize(
    ("constraint", "body"),
    [
        (lr.regex(r"\(\d{3}\) \d+"), '"(" [0-9]{3} ") " [0-9]+'),
        (lr.choice(["on", "once", "only", "off"]), '"o" ("n" ("ce" | "ly")? | "ff")'),
        (lr.regex("<(?:x*|y?)*>"), '"<" [xy]* ">"'),
        (lr.regex("([a-z]+)*[a-z]?[a-z]*"), "[a-z]*"),
        (lr.regex(r"[-^\]]\\"), r'[\x2D\x5D\x5E] "\\"'),
        (lr.gbnf('root ::= x "a" | x "b"\nx ::= [0-9]+'), 'x ("a" | "b")'),
    ],
)
def test_shapes_are_short_and_factored(constraint, body):
    assert constraint.to_gbnf().splitlines()[0] == f"root ::= {body}"


def test_users_text_stays_text(judge):
    options = ['a"b', "c\\", "\n# x ::= y", "[^]", "<|im_end|>", "\x7f\u2028🦀", "", "a"]
    exported = lr.choice(options).to_gbnf()
    assert all(judge.accepts(exported, option) for option in options)
    assert not judge.accepts(exported, "c")


@pytest.mark.parametrize(
    ("low", "high"), [(0, 1999), (0, 2000), (2000, 2000), (2500, 7321), (4001, None)]
)
def test_long_counts_stay_exact(judge, low, high):
    exported = lr.regex(f"(a{{{low},{high or ''}}}b)?").to_gbnf()
    assert max(map(int, re.findall(r"(\d+)[,}]", exported))) <= 1999
    letter, end = judge.tokenize("a")[0], judge.tokenize("b")[0]
    with judge.load(exported) as cursor:
        for count in range(high or low + 2100):
            assert cursor.allows(end) == (count >= low), count
            assert cursor.accept(letter), count
        assert cursor.allows(end)
        assert cursor.allows(letter) == (high is None)


def test_blocks_of_blocks_stay_exact(judge, monkeypatch):
    """Counts in the millions take this path. Tiny blocks bring it within reach."""
    monkeypatch.setattr(portability, "MAX_REPEAT", 3)
    monkeypatch.setattr(portability, "_BLOCK", 2)
    for low, high in [(0, 37), (21, 21), (9, 64), (30, 33)]:
        with judge.load(lr.regex(f"a{{{low},{high}}}").to_gbnf()) as cursor:
            assert [n for n in range(70) if cursor.accepts("a" * n)] == [*range(low, high + 1)]


def test_the_largest_count_is_written_in_a_few_lines(judge):
    exported = lr.regex("[ab]{0,2147483646}").to_gbnf()
    assert len(exported) < 1000
    assert judge.accepts(exported, "ab" * 3000)


def test_nested_counts_do_not_multiply(judge):
    exported = lr.regex("((a{1,100}b){1,100}c){1,100}").to_gbnf()
    assert judge.accepts(exported, "a" * 100 + "bc")
    assert not judge.accepts(exported, "a" * 101 + "bc")


def test_a_pattern_too_ambiguous_for_a_dfa_is_kept_as_written(judge, monkeypatch):
    monkeypatch.setattr(ambiguity, "_DFA_STEPS", 100_000)
    exported = lr.regex("(a|b)*a(a|b){40}").to_gbnf()
    assert judge.accepts(exported, "ba" + "b" * 40)
    assert not judge.accepts(exported, "ab" + "b" * 40)


def test_dfas_that_prove_too_large_are_not_built_without_end(monkeypatch):
    built = []

    def recording(node):
        built.append(determinize(node))
        return built[-1]

    monkeypatch.setattr(ambiguity, "determinize", recording)
    monkeypatch.setattr(ambiguity, "_MAX_DFA_STATES", 100)
    lr.regex("|".join(f"[ab]*a[ab]{{7}}{chr(0x100 + n)}" for n in range(40))).to_gbnf()
    assert 0 < len(built) < 15


def test_branches_stay_unmerged_when_the_budget_runs_low(judge):
    words = [f"{n}-{n}" for n in range(1000)]
    with at_most(25_000):
        hurried = lr.choice(words).to_gbnf()
    assert hurried != lr.choice(words).to_gbnf()
    for text in [*words[::37], "1-2", "99-9", "1000-1000"]:
        assert judge.accepts(hurried, text) == (text in words)


def test_a_long_count_within_a_table_is_split(judge):
    many = nodes.repeat(nodes.text("a"), 2, 2500)
    exported = write_gbnf(machine([[(many, 1)], [(nodes.text("b"), 0)]], [1], 0, 999))
    assert judge.accepts(exported, "aab" + "a" * 2500)
    assert not judge.accepts(exported, "aab" + "a" * 2501)


@pytest.mark.parametrize("table_rules", [1, 300])
@pytest.mark.parametrize("seed", range(60))
def test_length_bounds_on_an_automaton_stay_exact(judge, seed, table_rules, monkeypatch):
    monkeypatch.setattr(counted_machines, "_TABLE_RULES", table_rules)
    rng = random.Random(seed)
    pattern, low = random_regex(rng), rng.randint(0, 3)
    high = rng.choice([None, low, low + 1, low + 2])
    grammar = determinize(compile_regex(pattern)).to_expr(low, high)
    exported = write_gbnf(grammar) if grammar is not nodes.NOTHING else 'root ::= "-"'
    for text in all_texts("ab", 6):
        fits = low <= len(text) and (high is None or len(text) <= high)
        expected = fits and bool(re.fullmatch(pattern, text))
        assert judge.accepts(exported, text) == expected, (pattern, low, high, text)


def test_a_cycle_of_empty_edges_is_removed(judge):
    a, b = nodes.text("a"), nodes.optional(nodes.text("b"))
    exported = write_gbnf(machine([[(b, 1)], [(nodes.EMPTY, 0), (a, 2)], []], [2]))
    for text in all_texts("ab", 4):
        assert judge.accepts(exported, text) == bool(re.fullmatch("b*a", text))


def test_nul_leaves_no_dead_end(judge):
    with judge.load(lr.regex("a\0|b").to_gbnf()) as cursor:
        assert list(cursor.allowed_tokens()) == judge.tokenize("b")
    with pytest.raises(lr.ConstraintError, match="NUL"):
        lr.regex("a\0").to_gbnf()


def test_ambiguity_that_remains_is_named():
    constraint = lr.gbnf('root ::= nest\nnest ::= "a" nest "b" | "aa" nest "c" | "x"')
    with pytest.warns(lr.LlamarailWarning, match="'nest' start alike and recurse"):
        assert len(constraint.to_gbnf()) < 200


def test_the_output_is_the_same_in_every_process_and_needs_no_numba():
    script = """
import sys, llamarail as lr
from tests.support.samples import FAULTS, fault_constraint
print(ascii([fault_constraint(case).to_gbnf() for case in FAULTS]))
assert not {"numba", "llama_cpp"} & set(sys.modules)
"""

    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script], cwd=PROJECT, env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(outputs) == 1
