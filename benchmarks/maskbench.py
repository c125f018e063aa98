"""Replays MaskBench's instances, token by token, through several engines."""

import gc
import gzip
import json
import multiprocessing
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from time import perf_counter, thread_time
from typing import Any

import numpy as np

from benchmarks.engines import Engine, RefusedError, Tokenizer

WARM_UP = {"properties": {"a": {"type": "string", "maxLength": 999}, "b": {"type": "number"}}}


@dataclass
class Replay:
    outcome: str = "pass"
    cause: str = ""
    first_mask: float | None = None
    # The seconds for each fill and accept, by instance.
    masks: list[Any] = field(default_factory=list)
    seconds: float = 0


def read_corpus(path: Path, tokenizer: Tokenizer, limit: int | None) -> Iterator[dict[str, Any]]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        for case in map(json.loads, islice(lines, limit)):
            for test in case["tests"]:
                test["tokens"] = tokenizer.encode(json.dumps(test["data"], ensure_ascii=False))
            yield case


def warm_up(engine: Engine) -> None:
    tokens = engine.tokenizer.encode('{"a": "some text", "b": 1.5}')
    replay(engine, {"schema": WARM_UP, "tests": [{"valid": True, "tokens": tokens}]})


def replay(engine: Engine, case: dict[str, Any]) -> Replay:
    result = Replay()
    engine.forget()
    began = thread_time()
    try:
        start = engine.schema(case["schema"])
        start().fill()
    except RefusedError as error:
        return Replay("refused", _refusal_cause(str(error)), seconds=thread_time() - began)
    result.first_mask = thread_time() - began
    for test in case["tests"]:
        fill, accept = start()
        times, is_allowed = [], True
        for token in test["tokens"]:
            cpu_before = thread_time()
            before_fill = perf_counter()
            fill()
            filling = perf_counter() - before_fill
            is_allowed = engine.allows(token)
            before_accept = perf_counter()
            if is_allowed:
                accept(token)
            elapsed = perf_counter() - before_accept + filling
            # The processor's clock is slow to read, but leaves out what other programs took.
            times.append(min(elapsed, thread_time() - cpu_before))
            if not is_allowed:
                break
        result.masks.append(np.array(times, np.float32))
        if is_allowed and not test["valid"]:
            result.outcome = "invalid accepted"
        elif test["valid"] and not is_allowed and result.outcome == "pass":
            result.outcome = "valid refused"
    result.seconds = thread_time() - began
    return result


def replay_side_by_side(
    engines: list[Engine], cases: Iterator[dict[str, Any]]
) -> dict[str, list[Replay]]:
    """Each schema goes through every engine in turn, so that all meet the same machine load.

    The order is reversed from one schema to the next, since the later engine finds warmer caches.
    """
    results: dict[str, list[Replay]] = {engine.name: [] for engine in engines}
    for engine in engines:
        warm_up(engine)
    for number, case in enumerate(cases):
        for engine in reversed(engines) if number % 2 else engines:
            # Free the last schema's compiled form, and keep the results out of later collections.
            gc.collect()
            gc.freeze()
            results[engine.name].append(replay(engine, case))
    gc.unfreeze()
    return results


def replay_with_time_out(
    engine: Engine, cases: list[dict[str, Any]], seconds: float
) -> list[Replay]:
    """Each schema runs in a forked process, since a slow peer may also hang or crash."""
    context = multiprocessing.get_context("fork")
    warm_up(engine)
    results = []
    for case in cases:
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(
            target=lambda case=case, sender=sender: sender.send(replay(engine, case))
        )
        child.start()
        sender.close()
        try:
            results.append(receiver.recv() if receiver.poll(seconds) else Replay("timed out"))
        except EOFError:
            results.append(Replay("crashed"))
        child.kill()
        child.join()
    return results


def summarise(replays: list[Replay], timed: list[bool] | None = None) -> dict[str, Any]:
    """Outcomes over all the replays, and times over those flagged in `timed`."""
    chosen = [r for i, r in enumerate(replays) if r.first_mask and (timed is None or timed[i])]
    masks = np.concatenate([times for r in chosen for times in r.masks]) * 1e6
    first_masks = np.array([r.first_mask for r in chosen]) * 1e3
    return {
        "schemas": len(replays),
        "outcomes": dict(Counter(r.outcome for r in replays)),
        "passed without instances": sum(r.outcome == "pass" and not r.masks for r in replays),
        "refusals": dict(Counter(r.cause for r in replays if r.cause).most_common()),
        "slowest schema s": max(r.seconds for r in replays),
        "mask p50": float(np.median(masks)),
        "mask mean": float(masks.mean()),
        "mask p99": float(np.percentile(masks, 99)),
        "first instance mean": float(
            np.concatenate([r.masks[0] for r in chosen if r.masks]).mean() * 1e6
        ),
        "first mask p50": float(np.median(first_masks)),
        "first mask p99": float(np.percentile(first_masks, 99)),
    }


def _refusal_cause(message: str) -> str:
    if "the limit of" in message and " cannot be enforced" not in message:
        return "too large"
    if message.startswith("no value"):
        return "unsatisfiable"
    keyword = re.match(r"(\S+) at #", message)
    return keyword[1] if keyword else "other"
