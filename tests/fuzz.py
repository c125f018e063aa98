"""Fuzzes the parsers and the matcher.

    NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(mktemp -d) python -m tests.fuzz regex 600

A failure prints its seed, and `TARGETS[name](random.Random(seed))` repeats it.
"""

import random
import re
import sys
import time
import traceback
import warnings
from contextlib import suppress
from itertools import count
from pathlib import Path

import llamarail as lr
from llamarail._engine.closing import Closer
from llamarail._engine.masks import tokens_in
from tests.engine.test_masks import naive_allowed
from tests.frontends.test_lark import check_random_grammar, random_grammar
from tests.regex.test_against_re import check_random_atomic_pattern, check_random_pattern
from tests.schema.test_against_jsonschema import check_random_schema, random_extension
from tests.support.generators import (
    random_pattern,
    random_schema,
    random_schema_with_memory,
    random_text,
    random_value,
)
from tests.support.judge import first_error, repeated_keys
from tests.support.walks import byte_vocabulary, random_walk, repetitive_walk

GRAMMARS, LARK_GRAMMARS = (
    [path.read_text() for path in sorted(Path(__file__).parents[1].glob(f"examples/grammars/{it}"))]
    for it in ("*.gbnf", "*.lark")
)
LARK_SYNTAX = ["%ignore ", "%import ", "%json{", "%declare ", "~", "..", "->", "/", "i", "<[1]>"]
SYNTAX = [*'()[]{}|*+?^$\\.-,:=!<>#"&~\n 0189abPNuxk\0é🦊\ud800', "(?", "::=", "root", "{2,3}"]
JUNK = [
    None,
    True,
    -1,
    0.1,
    1e308,
    1e-320,
    10**30,
    "",
    "#",
    "#/",
    "(",
    "\ud800",
    [],
    [[]],
    {},
    {"$ref": "#"},
]
KEYWORDS = [
    "$ref",
    "$id",
    "$schema",
    "$anchor",
    "$dynamicRef",
    "title",
    "additionalItems",
    "dependencies",
    "unevaluatedItems",
]


def mutate_text(text, rng, syntax=SYNTAX):
    for _ in range(rng.randint(1, 3)):
        at, source = rng.randint(0, len(text)), rng.randint(0, len(text))
        new = rng.choice([rng.choice(syntax), rng.choice(syntax), "", text[source : source + 6]])
        text = text[:at] + new + text[at + rng.randrange(3) :]
    return text


def mutate_json(value, rng):
    if rng.random() < 0.08:
        return rng.choice([*JUNK, random_value(rng)])
    if isinstance(value, dict):
        extra = {rng.choice(KEYWORDS): rng.choice(JUNK)} if rng.random() < 0.15 else {}
        return {key: mutate_json(inner, rng) for key, inner in value.items()} | extra
    if isinstance(value, list):
        return [mutate_json(inner, rng) for inner in value]
    return mutate_text(value, rng) if isinstance(value, str) and rng.random() < 0.1 else value


def check_usable(build, rng):
    """Bad input may be refused, but only by a ConstraintError. Returns the constraint, if any."""
    try:
        constraint = build()
        text = random_walk(constraint, byte_vocabulary(), rng, 30)
    except lr.ConstraintError:
        return None
    assert constraint.matches(text), text
    try:
        exported = constraint.to_gbnf()
    except lr.ConstraintError:
        return constraint
    # llama.cpp never matches NUL, so the export leaves it out.
    assert lr.gbnf(exported).matches(text) or "\0" in text, text
    return constraint


def fuzz_regex(rng):
    check_random_pattern(rng)
    check_random_atomic_pattern(rng)
    pattern = mutate_text(random_pattern(rng), rng)
    constraint = check_usable(lambda: lr.regex(pattern), rng)
    if re.search(r"\d\d,?}", pattern):  # `re` can take for ever, as on `((a*?)+){90}`.
        return
    try:
        judge = re.compile(pattern)
    except (re.error, OverflowError):
        return
    for text in [random_text(rng).replace("٣", "3") for _ in range(20 if constraint else 0)]:
        assert constraint.matches(text) == bool(judge.fullmatch(text)), (pattern, text)


def fuzz_schema(rng):
    check_random_schema(rng, random_extension if rng.random() < 0.2 else random_schema)
    schema = mutate_json({"allOf": [random_schema(rng)]}, rng)
    if isinstance(schema, dict):
        check_usable(lambda: lr.json_schema(schema, strict=rng.random() < 0.5), rng)


def fuzz_gbnf(rng):
    source = mutate_text(rng.choice(GRAMMARS), rng)
    check_usable(lambda: lr.gbnf(source), rng)


def fuzz_lark(rng):
    check_random_grammar(rng)
    source = rng.choice([random_grammar(rng), random_grammar(rng), rng.choice(LARK_GRAMMARS)])
    source = mutate_text(source, rng, SYNTAX + LARK_SYNTAX * 2)
    if "<[" in source:  # Only a vocabulary tells what a token matches.
        with suppress(lr.ConstraintError):
            lr.lark(source).matcher(byte_vocabulary()).allowed_tokens()
    else:
        check_usable(lambda: lr.lark(source), rng)


def fuzz_memory(rng):
    schema = random_schema_with_memory(rng, rng.randint(1, 3))
    options = {"whitespace": ["spaced", "compact", "flexible"], "key_order": ["declared", "any"]}
    try:
        constraint = lr.json_schema(schema, **{k: rng.choice(v) for k, v in options.items()})
    except lr.ConstraintError:
        return
    for _ in range(3):
        text = repetitive_walk(constraint, rng)
        assert first_error(schema, text) is None, (schema, text)
        assert constraint.matches(text), (schema, text)
        assert "oneOf" in str(schema) or not repeated_keys(text), (schema, text)
    # A vocabulary cut from texts that repeat themselves has tokens that hold whole repeats.
    check_matcher(constraint, (text + text[1:] + text.replace("a", "\\u0061")).encode(), rng, 25)


def fuzz_matcher(rng):
    build = rng.choice(
        [
            lambda: lr.regex(random_pattern(rng) + rng.choice(["", ".{0,9}", ".{12,30}a"])),
            lambda: lr.json_schema(random_schema(rng, 2), whitespace="flexible", extra_keys=True),
            lambda: lr.gbnf(rng.choice(GRAMMARS)),
        ]
    )
    try:
        constraint = build()
    except lr.ConstraintError:
        return
    sample = "".join(random_walk(constraint, byte_vocabulary(), rng, 30) for _ in range(3)).encode()
    check_matcher(constraint, sample, rng, 12)


def check_matcher(constraint, sample, rng, steps):
    pieces = [
        sample[at : at + rng.randint(0, 8)] for at in rng.choices(range(len(sample) + 1), k=40)
    ]
    pieces += [rng.randbytes(rng.randint(1, 4)) for _ in range(rng.randrange(40))]
    vocab = lr.Vocabulary(
        [*byte_vocabulary().pieces, *pieces], [256], cache_bytes=rng.choice([1, 2**27])
    )
    matcher, tokens = constraint.matcher(vocab), []
    for _ in range(steps):
        text = b"".join(vocab.pieces[token] for token in tokens)
        allowed = matcher.allowed_tokens()
        assert allowed == naive_allowed(constraint, vocab, text), text
        closer = Closer(matcher)
        budget = max(1, closer.tokens_needed()) + rng.choice([0, 0, 1, 3, 20, 60])
        fitting = tokens_in(closer.mask(budget)).tolist()
        assert fitting and set(fitting) <= set(allowed), text
        for token in fitting[-20:] + rng.choices(fitting, k=5):
            ahead = Closer(matcher.fork())
            assert ahead.accept_token(token) and ahead.tokens_needed() < budget, (text, token)
        assert all(map(matcher.fork().accept_token, matcher.forced_bytes()))
        token = rng.choice([rng.randrange(len(vocab)), allowed[-1], rng.choice(allowed)])
        assert matcher.accept_token(token) == (token in allowed)
        tokens += [token] * (token in allowed)
        if matcher.is_finished or rng.random() < 0.2:
            undone = rng.randint(matcher.is_finished, len(tokens))
            matcher.rollback(undone)
            del tokens[len(tokens) - undone :]


TARGETS = {
    "regex": fuzz_regex,
    "schema": fuzz_schema,
    "gbnf": fuzz_gbnf,
    "lark": fuzz_lark,
    "matcher": fuzz_matcher,
    "memory": fuzz_memory,
}


def main(name, seconds, first_seed="0"):
    """Run one target for so many seconds of processor time. Returns how many rounds failed."""
    warnings.simplefilter("ignore")
    failures = 0
    for rounds, seed in enumerate(count(int(first_seed))):
        if time.process_time() > float(seconds):
            print(f"{name}: {rounds} rounds, {failures} failed")
            return failures
        try:
            TARGETS[name](random.Random(seed))
        except Exception:
            failures += 1
            print(f"seed {seed}: {traceback.format_exc(-2)!a}", flush=True)
    return failures


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) > 0)
