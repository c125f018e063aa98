"""What many tools cost to compile, and what free text before a call costs for each token."""

import gc
from pathlib import Path
from statistics import median
from time import process_time
from typing import Any

import numpy as np
from llama_cpp import Llama

import llamarail as lr
from benchmarks.accuracy import Row
from benchmarks.documents import NOTICES
from llamarail._backends.llama.prompter import Prompter, prompter_for
from llamarail._chat.jinja import CHATML
from llamarail._tasks.turn import Turn, _reply_format, reply_format
from tests.support.templates import source_of

TOOLS, ROUNDS = 200, 50
# A template for each kind of syntax, with the nearest vocabulary at hand.
SYNTAXES = {
    "Generic": (None, "llama-bpe"),
    "Llama 3": ("Llama-3.1-8B-Instruct", "llama-bpe"),
    "Qwen2.5": ("Qwen2.5-7B-Instruct", "qwen2"),
    "Qwen3-Coder": ("Qwen3-Coder", "qwen2"),
    "Gemma 4": ("gemma-4-31B-it", "gemma-4"),
}


def measure(vocabs: Path, cases: list[Row]) -> dict[str, Any]:
    by_name = {it["function"]["name"]: it for case in cases for it in case.get("tools", ())}
    tools, figures = list(by_name.values())[:TOOLS], {}
    for name, (template, vocab) in SYNTAXES.items():
        llm = Llama(str(vocabs / f"ggml-vocab-{vocab}.gguf"), vocab_only=True, verbose=False)
        prompter = prompter_for(llm, source_of(template) if template else CHATML)
        _seconds_to_first_mask(prompter, tools[:1])  # What is done once for each model.
        figures[name] = {
            f"First mask of {len(tools)} tools (s)": _seconds_to_first_mask(prompter, tools),
            **_free_text(prompter, _reply(prompter, tools)),
        }
        llm.close()
        _reply_format.cache_clear()  # The next syntax must not find these tools compiled.
        gc.collect()
    return figures


def _reply(prompter: Prompter, tools: list[Any]) -> lr.Constraint[Any]:
    reply = reply_format(Turn("", tools), lambda: prompter.tool_support)
    assert reply.is_generic == (prompter.tool_support is None)
    return lr.Constraint(reply.whole)


def _seconds_to_first_mask(prompter: Prompter, tools: list[Any]) -> float:
    vocab, start = prompter.tokenizer.vocab, process_time()
    _reply(prompter, tools).matcher(vocab).fill_next_token_bitmask(_bitmask(vocab))
    return process_time() - start


def _free_text(prompter: Prompter, reply: lr.Constraint[Any]) -> dict[str, float]:
    vocab, tokenize = prompter.tokenizer.vocab, prompter.tokenizer.tokenize
    prose = tokenize(" ".join(" ".join(NOTICES).replace('"', "").split()).encode())
    bitmask, string = _bitmask(vocab), lr.typed(str)

    def microseconds(constraint: lr.Constraint[Any], tokens: list[int]) -> float:
        matcher, start = constraint.matcher(vocab), process_time()
        for token in tokens:
            matcher.fill_next_token_bitmask(bitmask)
            assert matcher.accept_token(token)
        return (process_time() - start) / len(tokens) * 1e6

    rounds = [
        (microseconds(reply, prose), microseconds(string, tokenize(b'"') + prose))
        for _ in range(ROUNDS)
    ]
    return {
        "Free text (µs a token)": median(talk for talk, _ in rounds),
        "Against a JSON string": median(talk / plain for talk, plain in rounds),
        "The same, on first use": rounds[0][0] / rounds[0][1],
    }


def _bitmask(vocab: lr.Vocabulary) -> Any:
    return np.zeros((1, (len(vocab) + 31) // 32), np.int32)
