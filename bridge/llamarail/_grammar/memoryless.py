"""Takes out of a grammar what needs the matcher's memory."""

from llamarail._errors import ConstraintError
from llamarail._grammar.nodes import Distinct, Expr, Fallback, alt, descendants
from llamarail._grammar.rewrite import trim


def without_memory(root: Expr) -> Expr:
    """The grammar that an export writes. It is refused if it would hold invalid texts."""

    def plain(node: Expr) -> Expr:
        if type(node) is Fallback:
            return plain(node.subset)
        if type(node) is Distinct and node.need.is_strict:
            raise ConstraintError(
                f"{node.need.keyword} cannot be exported: only the masks can remember what has "
                "been written. Use them, or pass strict=False to check it on the finished value"
            )
        return plain(node.body) if type(node) is Distinct else node

    has_memory = any(type(node) in (Distinct, Fallback) for node in descendants(root))
    return trim(root, replace_branch=plain) if has_memory else root


def with_harmless_repeats(root: Expr) -> Expr:
    """The grammar with the valid texts that only an export allows, such as a set's repeats."""

    def lenient(node: Expr) -> Expr:
        if type(node) is Fallback:
            return alt(node.body, node.subset)
        return node.body if type(node) is Distinct and not node.need.keyword else node

    return trim(root, replace_branch=lenient)
