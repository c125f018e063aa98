"""Takes out of a grammar what needs the matcher's memory."""

from collections.abc import Iterable
from functools import cache

from llamarail._errors import ConstraintError
from llamarail._grammar.members import in_order
from llamarail._grammar.nodes import Distinct, Expr, Fallback, Members, alt, children, descendants
from llamarail._grammar.rewrite import trim


def unexported_keywords(root: Expr) -> list[str]:
    """The keywords that an export leaves out. It raises unless `strict=False` allows that."""

    def exported(node: Expr) -> Iterable[Expr]:
        return [node.subset] if type(node) is Fallback else children(node)

    needs = [node.need for node in descendants(root, inside=exported) if type(node) is Distinct]
    for need in needs:
        if need.is_strict:
            raise ConstraintError(
                f"{need.keyword} cannot be exported: only the masks can remember what has been "
                "written. Use them, or pass strict=False to check it on the finished value"
            )
    return list(dict.fromkeys(need.keyword for need in needs if need.keyword))


def without_memory(root: Expr) -> Expr:
    """The grammar that an export writes: keys in the declared order, and nothing kept distinct."""

    @cache
    def plain(node: Expr) -> Expr:
        match node:
            case Fallback():
                return plain(node.subset)
            case Distinct():
                return plain(node.body)
            case Members():
                return in_order(node)
        return node

    if not any(type(node) in (Distinct, Fallback, Members) for node in descendants(root)):
        return root
    return trim(root, replace_branch=plain)


def with_harmless_repeats(root: Expr) -> Expr:
    """The grammar with the valid texts that only an export allows, such as a set's repeats."""

    def lenient(node: Expr) -> Expr:
        if type(node) is Fallback:
            return alt(node.body, node.subset)
        return node.body if type(node) is Distinct and not node.need.keyword else node

    return trim(root, replace_branch=lenient)
