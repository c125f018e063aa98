"""Algorithms on graphs of rules. None recurses, as a grammar may chain thousands of them."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from typing import TypeVar

Vertex = TypeVar("Vertex", bound=Hashable)
Label = TypeVar("Label")
Successors = Callable[[Vertex], Iterable[Vertex]]
# The edges from one vertex, by their target. None stands for leaving the graph.
Row = dict[Vertex | None, Label]


def postorder(
    roots: Iterable[Vertex], successors: Successors[Vertex], skip: Container[Vertex] = ()
) -> Iterator[Vertex]:
    """What `roots` reach without entering `skip`, each after its successors (cycles apart).

    A vertex is given before its parent is asked for another successor.
    """
    seen: set[Vertex] = set()
    path: list[Vertex] = []
    unvisited = [iter(roots)]
    while unvisited:
        for vertex in unvisited[-1]:
            if vertex not in seen and vertex not in skip:
                seen.add(vertex)
                path.append(vertex)
                unvisited.append(iter(successors(vertex)))
                break
        else:
            unvisited.pop()
            if path:
                yield path.pop()


def cycles(roots: Iterable[Vertex], successors: Successors[Vertex]) -> list[list[Vertex]]:
    """The strongly connected components that hold a cycle, by Kosaraju's method.

    Each ends with the vertex at which `postorder` enters it, and which that therefore gives last.
    """
    order = list(postorder(roots, successors))
    sources = defaultdict(list)
    for vertex in order:
        for successor in successors(vertex):
            sources[successor].append(vertex)
    found = []
    placed: set[Vertex] = set()
    for vertex in reversed(order):
        if vertex not in placed:
            component = list(postorder([vertex], sources.__getitem__, placed))
            placed.update(component)
            if len(component) > 1 or vertex in sources[vertex]:
                found.append(component)
    return found


def eliminate_states(
    rows: dict[Vertex, Row[Vertex, Label]],
    star: Callable[[Label], Label],
    then: Callable[[Label, Label], Label],
    either: Callable[[Vertex, list[Label]], Label],
) -> None:
    """Rewrite the rows in their order, so that each leads only to later ones.

    This is Gaussian elimination with Arden's rule in place of division: `A = x A | z` is `x* z`.
    `then` joins the labels of two edges in a row, and `either` those of a vertex's parallel edges.
    """
    callers = {vertex: dict[Vertex, None]() for vertex in rows}
    for vertex, row in rows.items():
        for callee in filter(None, row):
            callers[callee][vertex] = None
    unsolved = set(rows)
    for vertex, row in rows.items():
        unsolved.remove(vertex)
        if vertex in row:
            loop = star(row.pop(vertex))
            row.update({target: then(loop, label) for target, label in row.items()})
        for caller in filter(unsolved.__contains__, callers[vertex]):
            before = rows[caller].pop(vertex)
            for target, label in row.items():
                known = [rows[caller][target]] if target in rows[caller] else []
                rows[caller][target] = either(caller, [*known, then(before, label)])
                if target:
                    callers[target][caller] = None
