"""Has the `lark` package read a grammar, and turns its rules into nodes."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

from llamarail._errors import ConstraintError
from llamarail._grammar import nodes, tokens
from llamarail._grammar.limits import MAX_COUNT, spend
from llamarail._grammar.nodes import Expr, Rule
from llamarail._packages import naming_missing_packages

with naming_missing_packages():
    from lark import Tree
    from lark.exceptions import LarkError, UnexpectedInput
    from lark.load_grammar import (
        PrepareLiterals,
        TerminalTreeToPattern,
        _parse_grammar,
        load_grammar,
    )

# The grammars that come with Lark. No other is ever opened.
_LIBRARIES = ("common", "unicode", "python", "lark")
# What Lark does not know, or must not act on. Strings, regexes and comments are passed over.
_SPECIAL = re.compile(
    r"""(?P<plain>"(?:\\.|[^"\\\n])*+"|(?://|\#)[^\n]*|/(?:\\.|[^/\\])*+/)
      | (?P<json>%json\s*(?=[{tf]))
      | (?P<token><[^<>\s]+>)
      | \{\s*(?=,?\s*\d)(?P<low>\d*)\s*(?P<comma>,?)\s*(?P<high>\d*)\s*\}
      | (?P<refused>%(?!import|ignore|extend|override)\w+|^[ \t]*[\w?!-]+\[(?=[^\n]*\]\s*:))
      | (?P<name>[A-Za-z]\w*(?:-\w+)+)""",
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)
_OF_TERMINALS = ("term", "ignore")
_OUTSIDE = "LLAMARAIL_{}"
_SIGNS = {"?": (0, 1), "*": (0, None), "+": (1, None)}
# Lark's own reading takes about so many steps for a character.
_STEPS_A_CHARACTER = 12


@dataclass(frozen=True, eq=False, slots=True)
class Terminal(Expr):
    """A leaf that stands for whatever Lark's lexer matches with a pattern."""

    pattern: str
    # For errors.
    place: str


@dataclass(frozen=True, eq=False, slots=True)
class Outside(Expr):
    """A leaf that no lexer reads: a token, or the JSON of a schema."""

    grammar: Expr


class Reader:
    """`root` has `nullable` flags that are not settled until it is trimmed."""

    def __init__(self, source: str, compile_json: Callable[[Any], Expr]) -> None:
        spend(_STEPS_A_CHARACTER * len(source))
        self._source = re.sub("\r\n?", "\n", source.removeprefix("\ufeff"))
        self._compile_json = compile_json
        self._leaves: dict[str, Expr] = {}
        self._terminals: dict[str, Terminal] = {}
        text = "".join(self._as_lark())
        declared = f"\n%declare {' '.join(self._leaves)}" * bool(self._leaves)
        with _reporting():
            # Loading opens files and may never end, so Lark's own reading is checked first.
            statements = _parse_grammar(text + declared, "the grammar")  # type: ignore[no-untyped-call]
            _check_imports(statements)
            _check_terminals(statements)
            grammar, _ = load_grammar(text + declared, "the grammar", [], False)  # type: ignore[no-untyped-call]
        self._rule_trees = {name: (params, tree) for name, params, tree, _ in grammar.rule_defs}
        self._terminal_trees = {name: tree for name, (tree, _) in grammar.term_defs}
        if "start" not in self._rule_trees:
            raise ConstraintError("the grammar has no rule named 'start'")
        self._undefined: list[tuple[Rule, Any, dict[str, Any]]] = []
        self._rule = cache(self._new_rule)
        self.ignored = [self._named_terminal(name) for name in grammar.ignore]
        self.root = self._rule("start", ())
        while self._undefined:
            rule, tree, arguments = self._undefined.pop()
            rule.define(self._expression(tree, arguments))

    def _as_lark(self) -> Iterator[str]:
        """The text with llguidance's additions in Lark's own words, and each line in its place."""
        at = 0
        while found := _SPECIAL.search(self._source, at):
            yield self._source[at : found.start()]
            at = found.end()
            if found["json"]:
                grammar, at = self._json_at(at)
                yield self._outside(grammar) + "\\\n" * self._source.count("\n", found.start(), at)
            elif found["token"]:
                yield self._outside(self._token(found))
            elif found["low"] is not None:
                high = found["high"] or (MAX_COUNT if found["comma"] else found["low"])
                yield f"~{found['low'] or 0}..{high}"
            elif found["refused"]:
                raise self._error(_why_refused(found[0].strip()), found.start())
            else:
                yield found[0].replace("-", "_") if found["name"] else found[0]
        yield self._source[at:]

    def _json_at(self, start: int) -> tuple[Expr, int]:
        try:
            schema, end = json.JSONDecoder().raw_decode(self._source, start)
            return self._compile_json(schema), end
        except (ValueError, ConstraintError) as error:
            raise self._error(f"in %json: {error}", start) from error

    def _token(self, found: re.Match[str]) -> Expr:
        is_negated = found[0].startswith("<[^")
        written = found[0].replace("^", "", 1) if is_negated else found[0]
        try:
            return tokens.parse_token(written, is_negated=is_negated)
        except ConstraintError as error:
            raise self._error(str(error), found.start()) from None

    def _outside(self, grammar: Expr) -> str:
        self._leaves[name := _OUTSIDE.format(len(self._leaves))] = Outside(False, grammar)
        return f" {name} "

    def _new_rule(self, name: str, arguments: tuple[Any, ...]) -> Rule:
        """A template gives a rule for each list of arguments."""
        spend(100)
        if name not in self._rule_trees:
            raise ConstraintError("an argument of a template is used as a template, and is none")
        parameters, tree = self._rule_trees[name]
        if tree is None or len(parameters) != len(arguments):
            raise ConstraintError(f"{self._place_of(name)}: it lacks its body or its arguments")
        rule = nodes.declare(name)
        self._undefined.append((rule, tree, dict(zip(parameters, arguments, strict=True))))
        return rule

    def _expression(self, tree: Any, arguments: dict[str, Any]) -> Expr:
        spend(10)
        if not isinstance(tree, Tree):
            return self._symbol(tree, arguments)
        children: list[Any] = tree.children or [None]
        first, *rest = children
        match tree.data:
            case "expansions":
                return nodes.alt(*(self._expression(it, arguments) for it in tree.children))
            case "expansion":
                return nodes.seq(*(self._expression(it, arguments) for it in tree.children))
            case "maybe":
                return nodes.optional(self._expression(first, arguments))
            case "expr":
                low, high = _SIGNS.get(rest[0]) or (int(rest[1]), int(rest[-1]))
                if high is not None and not 0 <= low <= high:
                    raise ConstraintError(f"line {rest[0].line} of the grammar: a bad range")
                body = self._expression(first, arguments)
                return nodes.repeat(body, low, None if high == MAX_COUNT else high)
            case "template_usage":
                given = tuple(self._argument(it, arguments) for it in rest)
                return self._rule(arguments.get(first.name, first.name), given)
            case "literal" | "range":
                return self._terminal(tree, f"line {first.line} of the grammar")
        return self._expression(first, arguments)  # A value, or what has an alias.

    def _argument(self, tree: Any, arguments: dict[str, Any]) -> Expr | str:
        """A template may be passed on by its name."""
        name = getattr(tree.children[0], "name", None)
        if name in arguments:
            passed: Expr | str = arguments[name]
            return passed
        is_template = name in self._rule_trees and self._rule_trees[name][0]
        return str(name) if is_template else self._expression(tree, arguments)

    def _symbol(self, symbol: Any, arguments: dict[str, Any]) -> Expr:
        if symbol.is_term:
            return self._leaves.get(symbol.name) or self._named_terminal(symbol.name)
        given = arguments.get(symbol.name, symbol.name)
        return given if isinstance(given, Expr) else self._rule(given, ())

    def _named_terminal(self, name: str) -> Expr:
        if name not in self._leaves:
            if (tree := self._terminal_trees[name]) is None:
                raise ConstraintError(f"{self._place_of(name)}: {_why_refused('%declare')}")
            self._leaves[name] = self._terminal(tree, self._place_of(name))
        return self._leaves[name]

    def _terminal(self, tree: Any, place: str) -> Terminal:
        with _reporting(place):
            pattern = (PrepareLiterals() * TerminalTreeToPattern()).transform(_copied(tree))
        text = pattern.to_regexp().replace(f",{MAX_COUNT}}}", ",}")
        return self._terminals.setdefault(text, Terminal(False, text, place))

    def _place_of(self, name: str) -> str:
        found = re.search(rf"^[ \t]*[?!]*{name}\b|^%import.*\b{name}\b", self._source, re.MULTILINE)
        line = f"line {self._source.count(chr(10), 0, found.start()) + 1} of " if found else ""
        return f"{line}the grammar, in {name}"

    def _error(self, cause: str, place: int) -> ConstraintError:
        line = self._source.count("\n", 0, place) + 1
        return ConstraintError(f"line {line} of the grammar: {cause}")


def _check_terminals(statements: Any) -> None:
    """Lark writes a terminal out in each that uses it, so forty lines could keep it for ever."""
    sizes: Counter[str] = Counter()
    uses: dict[str, list[str]] = defaultdict(list)
    for number, definition in enumerate(statements.find_pred(lambda it: it.data in _OF_TERMINALS)):
        name = str(definition.children[0] if definition.data == "term" else number)
        if any(definition.find_data("template_usage")):
            raise ConstraintError(f"{name} uses a template, which only a rule may")
        for leaf in definition.children[-1].scan_values(lambda _: True):
            sizes[name] += 1 + len(str(leaf)) // 20
            if hasattr(leaf, "is_term"):
                uses[name].append(leaf.name)
    try:
        for name in TopologicalSorter(uses).static_order():
            sizes[name] += sum(sizes[it] for it in uses.get(name, ()))
            spend(20 * sizes[name])
    except CycleError as error:
        raise ConstraintError(f"{error.args[1][0]} uses itself, which only a rule may") from None


def _check_imports(statements: Any) -> None:
    for statement in statements.find_data("import"):
        path, *names = statement.children
        has_list = any(isinstance(it, Tree) for it in names)
        file = ".".join(path.children if has_list else path.children[:-1])
        if path.data != "import_lib" or file not in _LIBRARIES:
            raise ConstraintError(
                f"line {path.children[0].line} of the grammar: no file is imported, only Lark's "
                f"own {', '.join(_LIBRARIES)}; paste the rules of {file or 'that one'} in"
            )


def _copied(tree: Any) -> Any:
    """Lark's transformers work in place, and terminals share those that they use."""
    spend(20)
    return Tree(tree.data, list(map(_copied, tree.children))) if isinstance(tree, Tree) else tree


def _why_refused(word: str) -> str:
    if word == "%declare":
        return "%declare needs a lexer of its own, as for indentation, which no grammar can mean"
    return f"{word} is not supported" if word.startswith("%") else "a rule takes no [options]"


@contextmanager
def _reporting(place: str = "Lark cannot read the grammar") -> Iterator[None]:
    try:
        yield
    except UnexpectedInput as error:
        place = f"line {error.line}, column {error.column} of the grammar"
        raise ConstraintError(f"{place}: Lark cannot read this") from None
    except ConstraintError:
        raise
    except AssertionError:
        raise ConstraintError(
            f"{place}: a range is bad, or a terminal holds more than text"
        ) from None
    except (LarkError, ValueError, OSError, re.error) as error:
        cause = getattr(error, "orig_exc", error)
        raise ConstraintError(f"{place}: {str(cause).partition(chr(10))[0].rstrip(': ')}") from None
