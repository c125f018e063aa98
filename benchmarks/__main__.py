"""Runs the benchmarks, and writes the tables and the plots of docs/performance.md."""

import argparse
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks import (
    accuracy,
    decoding,
    defaults,
    engines,
    extraction,
    facts,
    gbnf,
    generation,
    grammars,
    growth,
    learning,
    maskbench,
    pictures,
    receipts,
    regexes,
    report,
    server_confidence,
    serving,
    start_up,
    tool_calls,
    tool_costs,
)
from examples.demo_model import GRANITE, SMOLLM2, TEST_MODEL, converted, model_path
from tests.support.corpus import read_cases
from tests.support.native import NativeJudge

SOURCES = """\
--corpus is MaskBench as gzipped JSON Lines, one {"name", "schema", "tests": [{"valid", "data"}]} a
line. Its schemas are in maskbench/data of github.com/guidance-ai/jsonschemabench.
--vocabs is a folder with ggml-vocab-llama-bpe.gguf, ggml-vocab-qwen2.gguf and
ggml-vocab-gemma-4.gguf, from the models/ folder of github.com/ggml-org/llama.cpp.
--tasks is gzipped JSON Lines of labelled rows, as docs/performance.md describes.
--receipts is the data folder of github.com/zzzDavid/ICDAR-2019-SROIE.
--people is gzipped JSON Lines of passages from github.com/dbamman/litbank, as the same page says.
--agreements is a checkout of github.com/applicaai/kleister-nda.
--server is a llama-server built for this CPU, from the llama.cpp in llama-cpp-python's source.
With make: make bench CORPUS=maskbench.jsonl.gz VOCABS=llama.cpp/models
XGrammar, outlines-core and LangExtract come with: pip install ".[peers]"
"""
PEER_SAMPLE = 30
PEER_SECONDS = 10
MODELS = {"smollm2": SMOLLM2, "granite": GRANITE}
# These parts run once for each model, and each run has its own tables.
FOR_EACH_MODEL = ("accuracy", "facts", "receipts", "label_defaults", "extraction_defaults")
FOR_EACH_MODEL += ("learned_labels", "learned_venues", "learned_slots")


class Parts:
    """Each public method measures one part of the report."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._corpus, self._vocabs, self._limit = options.corpus, options.vocabs, options.limit
        self._tasks, self._server = options.tasks, options.server
        self._receipts, self._agreements = options.receipts, options.agreements
        self._people = options.people
        self._llama3 = options.vocabs / "ggml-vocab-llama-bpe.gguf"

    @cached_property
    def _tokenizer(self) -> engines.Tokenizer:
        return engines.Tokenizer(engines.load_vocabulary(self._llama3))

    @cached_property
    def _rivals(self) -> list[engines.Engine]:
        return [engines.Llamarail(self._tokenizer), engines.Llguidance(self._tokenizer)]

    def maskbench(self) -> Any:
        cases = maskbench.read_corpus(self._corpus, self._tokenizer, self._limit)
        ours, peer = self._rivals
        replays = maskbench.replay_side_by_side(
            [ours, engines.AnyKeyOrder(self._tokenizer), peer], cases
        )
        shared = [all(r.first_mask for r in row) for row in zip(*replays.values(), strict=True)]
        found = {name: maskbench.summarise(results, shared) for name, results in replays.items()}
        tested = sum(bool(case["tests"]) for case in read_cases(self._corpus, self._limit))
        return {"engines": found, "all compile": sum(shared), "with instances": tested}

    def peers(self) -> Any:
        cases = list(maskbench.read_corpus(self._corpus, self._tokenizer, PEER_SAMPLE))
        replays = maskbench.replay_side_by_side(self._rivals, iter(cases))
        for kind in (engines.XGrammar, engines.OutlinesCore, engines.LlamaCppSampler):
            try:
                engine = kind(self._tokenizer)
            except ImportError:
                print(f"{kind.name} is not installed", file=sys.stderr)
                continue
            replays[kind.name] = maskbench.replay_with_time_out(engine, cases, PEER_SECONDS)
        return {name: maskbench.summarise(results) for name, results in replays.items()}

    def regexes(self) -> Any:
        return regexes.measure(*self._rivals)

    def lark_masks(self) -> Any:
        return grammars.lark_masks(*self._rivals, read_cases(self._corpus, 20))

    def quote_binding(self) -> Any:
        return self._people and grammars.quote_binding(self._tokenizer, read_cases(self._people))

    def growth(self) -> Any:
        return {
            "by length": growth.cost_by_length(self._tokenizer),
            "tenfold": growth.tenfold_costs(self._tokenizer),
            "distant bound": growth.distant_bound_cost(),
        }

    def memory(self) -> Any:
        gemma = self._vocabs / "ggml-vocab-gemma-4.gguf"
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            by_schemas = fresh.submit(growth.memory_by_schemas, gemma, self._corpus).result()
        return {"schemas": by_schemas, "generations": growth.memory_by_generations(self._tokenizer)}

    def generation(self) -> Any:
        return generation.measure(model_path(SMOLLM2), self._llama3, rounds=9)

    def start_up(self) -> Any:
        return start_up.measure(model_path(SMOLLM2), self._llama3)

    def rows(self) -> Any:
        if not (self._tasks and self._server):
            return None
        return decoding.against_server(model_path(SMOLLM2), self._server, read_cases(self._tasks))

    def accuracy(self, model: Path) -> Any:
        if not (self._tasks and self._server):
            return None
        return accuracy.measure(model, self._server, read_cases(self._tasks))

    def facts(self, model: Path) -> Any:
        return self._server and facts.measure(model, self._server)

    def receipts(self, model: Path) -> Any:
        return self._receipts and receipts.measure(model, self._receipts)

    def pictures(self) -> Any:
        return self._receipts and self._server and pictures.measure(self._receipts, self._server)

    def label_defaults(self, model: Path) -> Any:
        return self._tasks and defaults.labels(model, read_cases(self._tasks))

    def extraction_defaults(self, model: Path) -> Any:
        return self._tasks and defaults.extraction(model, read_cases(self._tasks))

    def learned_labels(self, model: Path) -> Any:
        return self._tasks and learning.labels(model, read_cases(self._tasks))

    def learned_venues(self, model: Path) -> Any:
        return self._tasks and learning.extraction(model, read_cases(self._tasks), "venues")

    def learned_slots(self, model: Path) -> Any:
        return self._tasks and learning.extraction(model, read_cases(self._tasks), "slots")

    def people(self) -> Any:
        novels = self._people and read_cases(self._people)
        return novels and extraction.people(converted(GRANITE), novels, learns=False)

    def learned_people(self) -> Any:
        novels = self._people and read_cases(self._people)
        return novels and extraction.people(converted(GRANITE), novels, learns=True)

    def langextract(self) -> Any:
        novels = self._people and read_cases(self._people)
        return novels and {"LangExtract": extraction.langextract(converted(GRANITE), novels)}

    def agreements(self) -> Any:
        return self._agreements and extraction.agreements(converted(GRANITE), self._agreements)

    def document_growth(self) -> Any:
        return self._people and extraction.growth(converted(GRANITE), read_cases(self._people))

    def server_confidence(self) -> Any:
        if not (self._tasks and self._server):
            return None
        return server_confidence.measure(converted(GRANITE), self._server, read_cases(self._tasks))

    def tool_calls(self) -> Any:
        if not (self._tasks and self._server):
            return None
        return tool_calls.measure(
            model_path(SMOLLM2), self._server, read_cases(self._tasks), self._limit
        )

    def tool_costs(self) -> Any:
        return self._tasks and tool_costs.measure(self._vocabs, read_cases(self._tasks))

    def single_calls(self) -> Any:
        streams = decoding.two_streams(model_path(SMOLLM2), rounds=9)
        return {
            "speed": decoding.single_calls(model_path(SMOLLM2), rounds=9),
            "two streams": streams,
        }

    def serving(self) -> Any:
        return serving.measure(converted(TEST_MODEL))

    def gbnf_speed(self) -> Any:
        judge = NativeJudge(self._llama3)
        return {
            "export": gbnf.against_converter(read_cases(self._corpus, 500), judge),
            "import": gbnf.imported_masks(judge),
        }

    def gbnf_agreement(self) -> Any:
        return gbnf.agreement(read_cases(self._corpus, self._limit), NativeJudge(self._llama3))


def main() -> None:
    names = [name for name in vars(Parts) if not name.startswith("_")]
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=SOURCES, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--corpus", type=Path)
    parser.add_argument("--vocabs", type=Path)
    parser.add_argument("--tasks", type=Path)
    parser.add_argument("--server", type=Path)
    parser.add_argument("--receipts", type=Path)
    parser.add_argument("--people", type=Path)
    parser.add_argument("--agreements", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--limit", type=int, help="use only the first so many schemas or calls")
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="the parts to run")
    parser.add_argument("--page", type=Path, default=report.PAGE, help="the page to fill in")
    options = parser.parse_args()
    if not (
        options.corpus and options.vocabs and options.corpus.is_file() and options.vocabs.is_dir()
    ):
        sys.exit(f"The benchmarks need a corpus and vocabularies.\n\n{SOURCES}")
    parts = Parts(options)
    for name in options.only:
        for model in options.models if name in FOR_EACH_MODEL else [None]:
            title = f"{name} {model}" if model else name
            print(f"Measuring {title}...", file=sys.stderr)
            arguments = [converted(MODELS[model])] if model else []
            if (figures := getattr(parts, name)(*arguments)) is None:
                print(
                    f"Skipped: {name} needs a file that was not given; see --help", file=sys.stderr
                )
                continue
            print(json.dumps({title: figures}, indent=1), flush=True)
            report.write(options.page, title, figures)
    if options.page == report.PAGE:  # Another page may lack the figures that it shows.
        report.plot_headline(options.page)


if __name__ == "__main__":
    main()
