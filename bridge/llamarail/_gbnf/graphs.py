"""Walks over graphs of rules. None recurses, as a grammar may chain thousands of them."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable
from typing import TypeVar

Vertex = TypeVar("Vertex", bound=Hashable)
Successors = Callable[[Vertex], Iterable[Vertex]]


def postorder(
    roots: Iterable[Vertex], successors: Successors[Vertex], skip: Container[Vertex] = ()
) -> list[Vertex]:
    """What `roots` reach without entering `skip`, each after its successors (cycles apart)."""
    order: list[Vertex] = []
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
                order.append(path.pop())
    return order


def cycles(roots: Iterable[Vertex], successors: Successors[Vertex]) -> list[list[Vertex]]:
    """The strongly connected components that hold a cycle, by Kosaraju's method."""
    order = postorder(roots, successors)
    sources = defaultdict(list)
    for vertex in order:
        for successor in successors(vertex):
            sources[successor].append(vertex)
    found = []
    placed: set[Vertex] = set()
    for vertex in reversed(order):
        if vertex not in placed:
            component = postorder([vertex], sources.__getitem__, placed)
            placed.update(component)
            if len(component) > 1 or vertex in sources[vertex]:
                found.append(component)
    return found
