"""Writes each part's figures as tables, between that part's markers in a Markdown page.

Run it alone to draw the README's plot again from the page's tables.
"""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.growth import LENGTHS
from benchmarks.learning import SIZES

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"

_OUTCOMES = ("pass", "refused", "valid refused", "invalid accepted")
_TIMES = {
    "mask p50": "Mask, median (µs)",
    "mask mean": "Mask, mean (µs)",
    "mask p99": "Mask, 99th percentile (µs)",
    "first instance mean": "Mask on the first instance, mean (µs)",
    "first mask p50": "First mask, median (ms)",
    "first mask p99": "First mask, 99th percentile (ms)",
}


def write(page: Path, part: str, figures: Any) -> None:
    """`part` is a part's name, and then a model's if it runs once for each."""
    if part == "growth":
        _plot(figures["by length"], page.with_name("growth.svg"))
    if part.startswith("learned_labels"):
        _plot_learning(figures, page.with_name(f"learning-{part.split()[1]}.svg"))
    start, end = f"<!-- {part} -->", f"<!-- /{part} -->"
    block = "\n\n".join([start, *_SECTIONS[part.split()[0]](figures), end])
    old = page.read_text("utf-8") if page.exists() else ""
    new, count = re.subn(f"{start}.*{end}", lambda _: block, old, flags=re.DOTALL)
    page.write_text(new if count else f"{old}\n{block}\n", "utf-8")


def plot_headline(page: Path) -> None:
    """Draws the README's plot from the page, since no one run measures all of its figures."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    text = page.read_text("utf-8")
    models = {"smollm2": "SmolLM2-360M", "granite": "Granite 4.0 350M"}
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    facts, learning, masks = figure.subplots(1, 3, gridspec_kw={"wspace": 0.08})

    routes = {
        "Free text": "Free text",
        "llama-server": "llama-server's `json_schema`, in an object",
        "llamarail": "`LlamaCpp`, in an object",
    }
    stages = {"Before": "Accuracy, not learned", "After 200 rows": "Accuracy after `learn`"}
    for axes, part, rows in (facts, "facts", routes), (learning, "learned_labels", stages):
        series = {
            name: [_cells(text, f"{part} {model}", row)[0] for row in rows.values()]
            for model, name in models.items()
        }
        _bars(axes, list(rows), series, ("#9ecae1", "#2171b5"))
        axes.set_ylim(0, 1.25)
    facts.set_title("Share of plain facts right")
    learning.set_title("Accuracy on 26 intents, with learn")

    times = {"Median": "mask p50", "Mean": "mask mean", "99th percentile": "mask p99"}
    cells = [_cells(text, "maskbench", _TIMES[key]) for key in times.values()]
    series = {"llguidance": [it[0] for it in cells], "llamarail": [it[1] for it in cells]}
    _bars(masks, list(times), series, ("#bdbdbd", "#31a354"))
    masks.margins(y=0.25)
    masks.set_title("µs for a mask (less is better)")

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "llamarail"}):
        figure.savefig(page.with_name("headline.svg"), metadata={"Date": None, "Creator": None})


def _cells(text: str, part: str, row: str) -> list[str]:
    """The cells after a row's name, in one part's tables."""
    tables = text.partition(f"<!-- {part} -->")[2].partition(f"<!-- /{part} -->")[0]
    (line,) = (it for it in tables.splitlines() if it.startswith(f"| {row} |"))
    return [cell.strip() for cell in line.split("|")[2:-1]]


def _bars(
    axes: Any, groups: list[str], series: dict[str, list[str]], colours: tuple[str, str]
) -> None:
    """Two series side by side, with each bar's figure as the page spells it."""
    for shift, (name, cells), colour in zip((-0.2, 0.2), series.items(), colours, strict=True):
        places = [place + shift for place in range(len(groups))]
        heights = [float(cell.replace(",", "")) for cell in cells]
        axes.bar_label(axes.bar(places, heights, 0.4, label=name, color=colour), cells)
    axes.set_xticks(range(len(groups)), groups)
    axes.set_yticks([])
    axes.spines[["left", "top", "right"]].set_visible(False)
    axes.legend(loc="upper left", frameon=False)


def _table(header: list[str], rows: Iterable[Iterable[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 100 else f"{value:.3g}"


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.items())


def _maskbench(figures: Any) -> list[str]:
    ours, unordered, peer = figures["engines"].values()
    tested = figures["with instances"]
    outcomes = [
        [
            name,
            f"{s['outcomes']['pass'] / s['schemas']:.1%}",
            f"{(s['outcomes']['pass'] - s['passed without instances']) / tested:.1%}",
            *(s["outcomes"].get(o, 0) for o in _OUTCOMES),
            s["slowest schema s"],
        ]
        for name, s in figures["engines"].items()
    ]
    header = [f"{ours['schemas']:,} schemas", "Pass rate", f"Of the {tested:,} with instances"]
    return [
        _table([*header, *map(str.capitalize, _OUTCOMES), "Slowest (s)"], outcomes),
        f"Refused by llamarail: {_counts(ours['refusals'])}.",
        _table(
            [
                f"{figures['all compile']:,} schemas that all compile",
                *("llguidance", "llamarail", "Ratio", "Any order", "Ratio"),
            ],
            (
                [
                    *(label, peer[key]),
                    *(ours[key], ours[key] / peer[key]),
                    *(unordered[key], unordered[key] / peer[key]),
                ]
                for key, label in _TIMES.items()
            ),
        ),
    ]


def _peers(figures: Any) -> list[str]:
    keys = ("first mask p50", "mask p50", "mask mean", "mask p99")
    rows = (
        [name, _counts(s["outcomes"]), *(s[key] for key in keys)] for name, s in figures.items()
    )
    return [_table(["Engine", "Outcomes", *(_TIMES[key] for key in keys)], rows)]


def _regexes(figures: Any) -> list[str]:
    rows = [
        [f"`{name}`" if "{" in name else name, a, b, a / b]
        for name, (a, b) in figures["milliseconds"].items()
    ]
    rows.append(["Geometric mean", "", "", figures["geometric mean"]])
    return [_table(["Regex", "llamarail (ms)", "llguidance (ms)", "Ratio"], rows)]


def _growth(figures: Any) -> list[str]:
    return [
        "![Cost per token against the length of the text](growth.svg)",
        _table(
            ["µs a token, at token", *(f"{length:,}" for length in LENGTHS)],
            ([name, *costs] for name, costs in figures["by length"].items()),
        ),
        _table(["Ten times the size", "Times the cost"], figures["tenfold"].items()),
        _table(
            ["`matches` on 200,000 characters", "Ratio"],
            [["A `maxLength` of 20 million, against none", figures["distant bound"]]],
        ),
    ]


def _memory(figures: Any) -> list[str]:
    schemas, generations = figures["schemas"], figures["generations"]
    return [
        _table(
            ["Schemas", *(f"{n:,}" for n in schemas)],
            [["MB over the loaded model", *schemas.values()]],
        ),
        _table(
            ["Generations", *(f"{n:,}" for n in generations)],
            zip(["MB gained", "Python objects gained"], *generations.values(), strict=True),
        ),
    ]


def _generation(figures: Any) -> list[str]:
    rows = [
        ("Callback step (µs)", "callback_step_us"),
        ("Callback step ÷ filling the logits", "callback_step_ratio"),
        ("The same after 10,000 tokens", "callback_step_after_10k_tokens_ratio"),
        ("Unconstrained tokens a second", "unconstrained_tokens_per_s"),
        ("Plain callback ÷ unconstrained", "callback_ratio"),
        ("`generate` ÷ unconstrained", "jump_forward_ratio"),
    ]
    return [_table(["Measure", "Result"], ([label, figures[key]] for label, key in rows))]


def _rows(figures: Any, first: str = "Task") -> list[str]:
    header = [first, *(name[0].upper() + name[1:] for name in next(iter(figures.values())))]
    return [_table(header, ([task, *row.values()] for task, row in figures.items()))]


def _accuracy(figures: Any) -> list[str]:
    def table(key: str) -> str:
        def cell(found: Any) -> Any:
            is_interval = isinstance(found, list)
            return "{:.2f} ({:.2f} to {:.2f})".format(*found) if is_interval else found

        tasks = list(next(iter(figures.values())))
        rows = (
            [route, *(cell(by_task.get(task, {}).get(key, "")) for task in tasks)]
            for route, by_task in figures.items()
            if any(key in found for found in by_task.values())
        )
        return _table([key[0].upper() + key[1:], *tasks], rows)

    return [table("score"), table("invented strings"), table("AUROC")]


def _tool_calls(figures: Any) -> list[str]:
    routes = next(iter(figures.values()))
    rows = ([route, *(f"{task[route]:.2f}" for task in figures.values())] for route in routes)
    return [_table(["Share right", *figures], rows)]


def _tool_costs(figures: Any) -> list[str]:
    rows = ([name, *row.values()] for name, row in figures.items())
    return [_table(["Syntax", *next(iter(figures.values()))], rows)]


def _single_calls(figures: Any) -> list[str]:
    rows = [[f"Speed on {name}", ratio] for name, ratio in figures["speed"].items()]
    rows.append(
        ["Time of two streams in turns, against one after the other", figures["two streams"]]
    )
    return [_table(["Measure", "Ratio"], rows)]


def _gbnf_speed(figures: Any) -> list[str]:
    export, imported = figures["export"], dict(figures["import"])
    overall = imported.pop("ratio of means")
    rows = [[name, *row.values()] for name, row in imported.items()]
    return [
        _table(
            ["In llama.cpp's sampler", "Our export (ms)", "llama-cpp-python's (ms)", "Ratio"],
            [
                [
                    f"{export['schemas']} schemas",
                    export["ours ms"],
                    export["converter ms"],
                    export["ratio of means"],
                ]
            ],
        ),
        _table(
            ["Imported grammar", "Our mask (ms)", "llama.cpp's (ms)", "Ratio"],
            [*rows, ["All", "", "", overall]],
        ),
    ]


def _gbnf_agreement(figures: Any) -> list[str]:
    counts = [figures[key] for key in ("compiled", "exported", "instances")]
    lists = [
        len(figures[key]) for key in ("not loaded", "verdicts that differ", "warned of ambiguity")
    ]
    header = [
        "Compiled",
        "Exported",
        "Instances",
        "Not loaded",
        "Verdicts that differ",
        "Ambiguity warnings",
    ]
    return [_table(header, [counts + lists])]


def _plot(series: dict[str, list[float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, costs in series.items():
        axes.loglog(LENGTHS, costs, marker="o", label=name)
    axes.set(xlabel="tokens generated", ylabel="µs per token")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def _plot_learning(figures: Any, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3), layout="constrained")
    for axes, (task, found) in zip(
        figure.subplots(1, 2, sharey=True), figures.items(), strict=True
    ):
        for name in ("learn", "MiniLM", "TF-IDF"):
            axes.semilogx(SIZES, found[name], marker="o", label=name)
        axes.axhline(found["not learned"], color="grey", linestyle=":", label="not learned")
        axes.set_xticks(SIZES, map(str, SIZES))
        axes.set(title=task, xlabel="labelled rows", ylabel="accuracy", ylim=(0, 1))
        axes.label_outer()
        axes.grid(alpha=0.3)
    axes.legend()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def _learned_labels(figures: Any) -> list[str]:
    names = {
        "not learned": "Accuracy, not learned",
        "learn": "Accuracy after `learn`",
        "its own report": "What its own report said",
        "TF-IDF": "Accuracy of TF-IDF alone",
        "MiniLM": "Accuracy of all-MiniLM-L6-v2",
        "unflagged": "Share left unflagged at `max_error=0.1`",
        "unflagged over the splits": "The same, as the mean of 100 random splits",
        "splits that hold": "Splits in which the bound holds on the test rows",
        "rows a second": "Rows a second, against the same batch not learned",
        "time to learn": "Time to learn, against a batch over the same rows",
    }

    def cell(found: Any) -> Any:
        last = found[-1] if isinstance(found, list) else found
        return f"{last:.2f}" if isinstance(last, float) else last

    rows = (
        [name, *(cell(it.get(key, "")) for it in figures.values())] for key, name in names.items()
    )
    return [_table(["", *figures], rows)]


def _facts(figures: Any) -> list[str]:
    return [_table(["Route", "Share right"], ([name, f"{it:.2f}"] for name, it in figures.items()))]


def _receipts(figures: Any) -> list[str]:
    rows = (
        [name, f"{it['date']:.2f}", f"{it['total']:.2f}", f"{it['binding']:.1%}"]
        for name, it in figures.items()
    )
    return [_table(["Right, with its span", "Date", "Total", "Time spent binding"], rows)]


def _defaults(figures: Any) -> list[str]:
    rows = ([name, *(f"{it:.2f}" for it in scores.values())] for name, scores in figures.items())
    return [_table(["Score", *figures["Defaults"]], rows)]


def _measures(figures: Any) -> list[str]:
    return [_table(["Measure", "Result"], figures.items())]


_SECTIONS = {
    "people": partial(_rows, first="Three examples"),
    "learned_people": partial(_rows, first="After `learn`"),
    "langextract": partial(_rows, first="The first three"),
    "pictures": partial(_rows, first="Route"),
    "agreements": _measures,
    "document_growth": _measures,
    "lark_masks": partial(_rows, first="Grammar"),
    "quote_binding": partial(_rows, first="Pattern"),
    "start_up": _measures,
    "facts": _facts,
    "receipts": _receipts,
    "label_defaults": _defaults,
    "extraction_defaults": _defaults,
    "maskbench": _maskbench,
    "peers": _peers,
    "regexes": _regexes,
    "growth": _growth,
    "memory": _memory,
    "generation": _generation,
    "rows": _rows,
    "serving": _rows,
    "learned_labels": _learned_labels,
    "learned_venues": partial(_rows, first="Schema"),
    "learned_slots": partial(_rows, first="Schema"),
    "server_confidence": partial(_rows, first="Back end"),
    "accuracy": _accuracy,
    "tool_calls": _tool_calls,
    "tool_costs": _tool_costs,
    "single_calls": _single_calls,
    "gbnf_speed": _gbnf_speed,
    "gbnf_agreement": _gbnf_agreement,
}


if __name__ == "__main__":
    plot_headline(PAGE)
