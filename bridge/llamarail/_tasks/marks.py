"""A source with its spans marked, as HTML."""

from collections import defaultdict
from collections.abc import Mapping
from html import escape
from itertools import pairwise

from llamarail._quote import Span

# Of a longer stretch with no mark in it, only so much is shown at each end.
_CONTEXT = 300
_HUES = (48, 200, 140, 330, 270, 20)


def marked(source: str, spans: Mapping[str, Span], answer: str) -> str:
    """The items of a list share a colour, and each mark has its pointer as a tooltip."""
    opening: dict[int, list[str]] = defaultdict(list)
    for pointer, (start, _) in spans.items():
        opening[start].append(pointer)
    edges = sorted({0, len(source), *(edge for span in spans.values() for edge in span)})
    fields: dict[str, int] = {}
    pieces, pointers = [], list[str]()
    for start, end in pairwise(edges):
        pointers = [it for it in (*pointers, *opening[start]) if spans[it][1] > start]
        text = source[start:end]
        if not pointers:
            is_long = len(text) > 3 * _CONTEXT
            pieces.append(escape(f"{text[:_CONTEXT]} […] {text[-_CONTEXT:]}" if is_long else text))
            continue
        field = "/".join(step for step in pointers[-1].split("/") if not step.isdigit())
        hue = _HUES[fields.setdefault(field, len(fields)) % len(_HUES)]
        style = f"background:hsl({hue} 90% 55% / 0.35);color:inherit;border-radius:3px"
        title = escape(", ".join(pointers))
        pieces.append(f'<mark title="{title}" style="{style}">{escape(text)}</mark>')
    # The classes keep a notebook from typesetting what stands between dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="white-space:pre-wrap">'
        f"<p><code>{escape(answer)}</code></p><p>{''.join(pieces)}</p></div>"
    )
