"""`lark` means what Lark's own parser does."""

import pickle
import random
import re
from itertools import product
from pathlib import Path

import lark
import pytest

import llamarail as lr
from tests.support.walks import byte_vocabulary, random_walk

GRAMMARS = Path(__file__).parents[2] / "examples" / "grammars"
JSON, SQL = ((GRAMMARS / name).read_text() for name in ("json.lark", "sql.lark"))
OF_LARK = (Path(lark.__file__).parent / "grammars" / "lark.lark").read_text()
QUERY = "select a.b, COUNT(*) as n FROM t WHERE x<>'it''s' AND NOT y IN (1, 2.5) LIMIT 3;"


def parses(parser, text):
    try:
        parser.parse(text)
    except lark.UnexpectedInput:
        return False
    return True


def random_grammar(rng):
    terminals = [
        '"a"',
        '"b"',
        '"ab"',
        '"A"i',
        '","',
        '"a".."b"',
        "WORD",
        "/a+/",
        "/b,?/",
        "/a.*?,/",
    ]

    def part(depth):
        roll = rng.random() if depth else 0
        if roll < 0.3:
            return rng.choice([*terminals, "x", "x", "y", "start"])
        if roll < 0.6:
            return f"{part(depth - 1)} {part(depth - 1)}"
        if roll < 0.75:
            return f"({part(depth - 1)} | {part(depth - 1)})"
        if roll < 0.8:
            return f"twice{{{rng.choice([*terminals, 'x'])}}}"
        return f"({part(depth - 1)}){rng.choice(['?', '*', '+', '~2', '~1..2'])}"

    rules = [f"{name}: {part(2)} | {part(1)}" for name in ("start", "x", "y")]
    ignore = rng.choice(["", "", '%ignore " "', "%ignore / +/"])
    return "\n".join([*rules, 'twice{it}: it "," it', "WORD: /[ab]+/", ignore])


def check_random_grammar(rng):
    grammar = random_grammar(rng)
    try:
        # A forest, as a cycle of rules has no finite tree.
        parser = lark.Lark(grammar, ambiguity="forest")
    except lark.GrammarError:
        return
    try:
        constraint = lr.lark(grammar)
    except lr.ConstraintError as error:
        assert "no text satisfies" in str(error), grammar
        matches = lambda text: False  # noqa: E731
    else:
        matches = constraint.matches
        for _ in range(3):
            text = random_walk(constraint, byte_vocabulary(), rng, 8)
            assert parses(parser, text), (grammar, text)
    letters = "ab, " if "%ignore" in grammar else "ab,"
    for _ in range(40):
        text = "".join(rng.choices(letters, k=rng.randrange(5)))
        # Where a space can part two words, we insist on it.
        may_run_together = "%ignore" in grammar and re.search(r"\w\w", text)
        if matches(text) or not may_run_together:
            assert matches(text) == parses(parser, text), (grammar, text)


@pytest.mark.parametrize("seed", range(4))
def test_random_grammars(seed):
    rng = random.Random(seed)
    for _ in range(15):
        check_random_grammar(rng)


@pytest.mark.parametrize(
    ("grammar", "sample"),
    [(JSON, '{"a\\"": [1, -2.5e3, {}],\n "b": null} '), (SQL, QUERY), (OF_LARK, SQL)],
    ids=["json", "sql", "lark"],
)
def test_whole_grammars(grammar, sample):
    constraint, parser, rng = lr.lark(grammar), lark.Lark(grammar), random.Random(0)
    assert constraint.matches(sample)
    for _ in range(15):
        text = random_walk(constraint, byte_vocabulary(), rng, 60)
        assert parses(parser, text), text


def test_llama_cpp_takes_the_export(judge):
    assert judge.accepts(lr.lark(JSON).to_gbnf(), '[[{"a": [[1], {"b": "\\""}]}]] ')
    with pytest.warns(lr.LlamarailWarning, match="start alike"):  # A "(" opens a test or a sum.
        exported = lr.lark(SQL).to_gbnf()
    with judge.load(exported) as cursor:
        assert cursor.accepts(QUERY)
        assert not cursor.accepts("SELECTa FROM t")
        assert not cursor.accepts("SELECT a FROM")


def test_words_do_not_run_together():
    constraint = lr.lark(SQL)
    assert constraint.matches("SELECT*FROM(SELECT a+1 FROM t)")
    for text in ("SELECTa FROM t", "SELECT aFROM t", "SELECT a FROM t ORDERBY a"):
        assert not constraint.matches(text)


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        ('INT ":" DIGIT DIGIT', "1:12"),
        ('"0" "x" HEXDIGIT+ | CNAME "=" INT', "0xff"),
        ('INT "x" INT | CNAME', "3x4"),
        (r'/"(\\.|[^"]*)*"/', '"ab"'),
        ('A\nA: ("a"? "b"?)+ "c"{2,}', "bbaccc"),
    ],
)
def test_everyday_texts_are_allowed(rule, text):
    imports = "%import common (INT, DIGIT, HEXDIGIT, CNAME, WS)\n%ignore WS"
    assert lr.lark(f"start: {rule}\n{imports}").matches(text)


def test_ignored_text_is_bounded():
    constraint = lr.lark(
        'start: "a" "b"\n%import common (WS, SH_COMMENT)\n%ignore WS\n%ignore SH_COMMENT'
    )
    assert constraint.matches(" a # why\n\n  # and how\n b\n")
    assert not constraint.matches(f"a{' ' * 65}b")
    assert not constraint.matches(f"a#{'x' * 500}\nb")
    assert not constraint.matches("a" + "#\n" * 17 + "b")


def test_a_terminal_may_be_empty_as_in_llguidance():
    constraint = lr.lark('start: ("+" /(.*)/ LF){1,2}\n%import common.LF')
    for text in map("".join, product("+a\n", repeat=5)):
        assert constraint.matches(text) == bool(re.fullmatch(r"(\+.*\n){1,2}", text))


def test_a_gap_that_is_required_exports_with_a_count():
    exported = lr.lark('start: W W\nW: /[ab]+/\n%ignore " "').to_gbnf()
    assert lr.gbnf(exported).matches("a b") and not lr.gbnf(exported).matches("ab")


def test_a_cycle_of_rules_may_be_empty():
    assert lr.lark('start: "b" | x\nx: start | x?').matches("")


def test_json_and_tokens(llm):
    schema = '{"type": "array",\n "items": {"enum": [1]}}'
    constraint = lr.lark(f'start: "%json" <repo_name> my-list <[5-6]>\nmy-list: %json {schema}')
    matcher = constraint.matcher(lr.Vocabulary.from_llama(llm))
    for text, tokens in ((b"%json", [3]), (b"[1, 1]", [5, 6])):
        assert all(map(matcher.accept_token, llm.tokenize(text, add_bos=False)))
        assert matcher.allowed_tokens() == tokens
        matcher.accept_token(tokens[0])
    assert matcher.is_accepting


def test_it_reads_as_editors_save_it_and_can_be_pickled():
    constraint = lr.lark("\ufeff" + SQL.replace("\n", "\r\n"))
    assert pickle.loads(pickle.dumps(constraint)).matches(QUERY)


@pytest.mark.parametrize(
    ("grammar", "words"),
    [
        ('start: "a" _IN\n\n%declare _IN', "line 3 .*%declare"),
        ("start: X\n%import .secrets.X", "line 2 .*no file is imported"),
        ("start: X\n%import secrets.X", "line 2 .*no file is imported"),
        ('start: "a"\nx: "b" )', "line 2"),
        ("start: missing", "missing"),
        ('begin: "a"', "no rule named 'start'"),
        ("start: A\n\nA: /(?(1)a)/", "line 3 .* in A.*conditionals"),
        ('start: x\nx[stop="a"]: /.*/', "line 2 .*options"),
        ('start: %json {"type": 3}', "line 1 .*%json"),
        ("start: /a+/ /a/", "take all that it can"),
        ('start: A\nA: "a" B\nB: A?', "uses itself"),
        ('start: X\nu: "/\\"\n%import .secret.X\n// end', "line 3 .*no file is imported"),
        ("start: X\n%import common.x.X", "no file is imported"),
        ("start: X\n%import .common (X)", "no file is imported"),
        ('start: t{"a"}\nt{x}: x{"b"}', "template"),
        ('start: A\nA: t{"a"}\nt{x}: x', "template"),
        (
            f'start: A0\nA9: "{"a" * 50_000}"\n'
            + "".join(f"A{n} \\\n: {f'A{n + 1} ' * 3}\n" for n in range(9)),
            "limit",
        ),
        ("start: start", "no text satisfies"),
        (
            "start: A0\n" + "".join(f"A{n}: A{n + 1} A{n + 1}\n" for n in range(40)) + 'A40: "a"',
            "limit",
        ),
        ('start: t{"a"}\nt{x}: x | t{u{x}}\nu{x}: x x', "limit"),
        ("start: " + "(" * 5000 + '"a" "b"?' + ")+" * 5000, "deep|nest"),
    ],
    ids=lambda it: it[:20],
)
def test_refusals_say_where_and_why(grammar, words):
    with pytest.raises(lr.ConstraintError, match=words):
        lr.lark(grammar)


def test_a_file_beside_the_program_does_not_stand_in_for_a_library(tmp_path, monkeypatch):
    (tmp_path / "common.lark").write_text('INT: "secret"')
    monkeypatch.chdir(tmp_path)
    assert lr.lark("start: INT\n%import common.INT").matches("12")


def test_gbnf_points_to_lark():
    with pytest.raises(lr.ConstraintError, match="Lark's syntax"):
        lr.gbnf(JSON)
