"""What a constraint costs, or saves, while a real model writes."""

import datetime
import json
import random
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, median
from time import perf_counter
from typing import Any, Literal

import numpy as np
from llama_cpp import Llama
from pydantic import BaseModel

import llamarail as lr

EMAIL = """\
Invoice 2041 from Acme Tools, dated 2025-03-14, in euros, not yet paid.
You ordered 3 hammers at 12.50 each, 2 saws at 30.00 each and 10 chisels at 4.25 each."""


class Item(BaseModel):
    product: str
    quantity: int
    unit_price: float


class Invoice(BaseModel):
    invoice_number: int
    vendor: str
    date: datetime.date
    currency: Literal["EUR", "USD", "GBP"]
    paid: bool
    items: list[Item]


def measure(model_path: Path, vocab_path: Path, rounds: int) -> dict[str, float]:
    """Every figure, by name. Each ratio compares timings that were interleaved in this run."""
    return {
        **callback_step(str(vocab_path), invoices=10 * rounds),
        **tokens_per_second(str(model_path), rounds),
    }


def callback_step(vocab_path: str, invoices: int) -> dict[str, float]:
    """A whole step (advance, mask, apply) beside filling the same logits with a constant.

    The invoices all differ and no mask is cached at the start, so building masks counts.
    """
    llm = Llama(vocab_path, vocab_only=True, verbose=False)
    scores = np.zeros((llm.n_vocab(), 3), np.float32)[:, 1]
    rng = random.Random(0)

    def replay(processor: Any, text: str, prompt_length: int) -> Iterator[tuple[float, float]]:
        tokens = [0] * prompt_length + llm.tokenize(text.encode(), add_bos=False)
        tokens = np.array(tokens, np.intc)
        (step,) = processor  # llama-cpp-python calls the list's items.
        for length in range(prompt_length, len(tokens)):
            input_ids = tokens[:length]
            start = perf_counter()
            scores.fill(0)
            middle = perf_counter()
            step(input_ids, scores)
            yield perf_counter() - middle, middle - start
            assert scores[tokens[length]] == 0
        processor.raise_if_failed()

    # This loads the kernels and builds the vocabulary's tables.
    list(replay(lr.typed(list[str]).logits_processor(llm), '["warm up"]', 1))
    processor = lr.typed(Invoice).logits_processor(llm)
    figures = {}
    for name, prompt_length in (("callback_step", 200), ("callback_step_after_10k_tokens", 10_000)):
        texts = [_random_invoice(rng) for _ in range(invoices)]
        timings = [pair for text in texts for pair in replay(processor, text, prompt_length)]
        step, fill = map(mean, zip(*timings, strict=True))
        figures |= {f"{name}_us": step * 1e6, f"{name}_ratio": step / fill}
    return figures


def _random_invoice(rng: random.Random) -> str:
    def words() -> str:
        return " ".join(rng.sample(EMAIL.split(), 3))

    items = [
        Item(product=words(), quantity=rng.randrange(99), unit_price=rng.randrange(9999) / 100)
        for _ in range(3)
    ]
    invoice = Invoice(
        invoice_number=rng.randrange(10**5),
        vendor=words(),
        date=datetime.date(2020, 1, 1) + datetime.timedelta(rng.randrange(2000)),
        currency=rng.choice(["EUR", "USD", "GBP"]),
        paid=rng.random() < 0.5,
        items=items,
    )
    return json.dumps(invoice.model_dump(mode="json"))


def tokens_per_second(model_path: str, rounds: int) -> dict[str, float]:
    """Writing speed on one prompt, whose own evaluation is left out of every route's time."""
    llm = Llama(model_path, n_ctx=2048, verbose=False)
    constraint = lr.typed(Invoice)
    request = f"{constraint._compiled.describe()}\n\nExtract the invoice.\n\n{EMAIL}"
    chat = [{"role": "user", "content": request}]
    model = lr.LlamaCpp(llm)
    reference = model.complete(chat, constraint, describe=False, max_tokens=400)

    def plain(processor: Any = None) -> int:
        # Stopping at the limit spares these routes the step that finds the end token.
        limit = reference.completion_tokens
        reply = llm.create_chat_completion(
            chat, temperature=0, max_tokens=limit, logits_processor=processor
        )
        return reply["usage"]["completion_tokens"]

    routes = {
        "unconstrained": plain,
        "callback": lambda: plain(constraint.logits_processor(llm)),
        "jump_forward": lambda: model.complete(chat, constraint, describe=False).completion_tokens,
    }
    constraint.logits_processor(llm)  # It builds the vocabulary's tables, once for each model.
    rates = {name: [] for name in routes}
    order = list(routes)
    for _ in range(rounds):
        for name in order:
            llm.n_tokens = reference.prompt_tokens - 1
            start = perf_counter()
            count = routes[name]()
            rates[name].append(count / (perf_counter() - start))
        order = order[1:] + order[:1]
    figures = {f"{name}_tokens_per_s": median(values) for name, values in rates.items()}
    for name in ("callback", "jump_forward"):
        figures[f"{name}_ratio"] = float(np.median(np.divide(rates[name], rates["unconstrained"])))
    return figures
