"""Shared steps and caches on tiny models, judged by the logits of a fresh evaluation."""

import random
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest

import llama_cpp
import numpy as np
import pytest
from llama_cpp import Llama

import llamarail as lr
from llamarail._backends.llama.job import Job
from llamarail._backends.llama.scheduler import Scheduler
from llamarail._decode.drafts import DraftCost, StepCosts
from tests.support.tiny_models import ARCHITECTURES, tiny_adapter, tiny_model

QUIET = {"n_threads": 1, "n_threads_batch": 1, "verbose": False}
KINDS = {name: (name, {}) for name in ARCHITECTURES} | {
    "gemma3, small window cache": ("gemma3", {"swa_full": False, "n_batch": 32}),
}
TEXT = lr.regex("[a-d]{30}")


def letters(seed, count):
    return "".join(random.Random(seed).choices("abcd", k=count))


def chat(system, user):
    """A chat whose two texts have 300 and 40 tokens."""
    return [
        {"role": "system", "content": letters(system, 300)},
        {"role": "user", "content": letters(user, 40)},
    ]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    return {name: str(tiny_model(folder / f"{name}.gguf", name)) for name in ARCHITECTURES}


@pytest.fixture(params=KINDS)
def open_llama(request, paths):
    name, options = KINDS[request.param]
    return lambda **more: Llama(paths[name], **{"n_ctx": 2048, **options, **QUIET, **more})


@pytest.fixture
def sampled(monkeypatch):
    """Each row of logits that a token was drawn from, with the tokens that it should follow."""
    rows, advance = [], Job.advance

    def record(job, logits, draft):
        before = list(job.tokens)
        rows.extend((before + draft[:n], row.copy()) for n, row in enumerate(logits))
        advance(job, logits, draft)

    monkeypatch.setattr(Job, "advance", record)
    return rows


def assert_fresh(rows, llm, count=40):
    """A wrong cache moves these logits by a few tenths, and rounding by a few thousandths."""
    assert len(rows) >= count
    for tokens, row in random.Random(0).sample(rows, count):
        llm.reset()
        llm.eval(tokens)
        fresh = np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(llm.ctx, -1), row.shape)
        np.testing.assert_allclose(row, fresh, atol=0.03)


@pytest.fixture
def eager_drafts(monkeypatch):
    monkeypatch.setattr(StepCosts, "of_draft", lambda *_: DraftCost(0.001))


def test_the_judge_notices_one_wrong_token_early_in_a_prompt(open_llama, sampled):
    lr.LlamaCpp(open_llama()).generate("Hi", TEXT, describe=False)
    wrong = [([*tokens[:3], tokens[3] + 1, *tokens[4:]], row) for tokens, row in sampled]
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_fresh(wrong, open_llama(), 20)


def test_calls_in_turn_rewind_and_alternate(open_llama, sampled, eager_drafts, batches):
    model, costs = lr.LlamaCpp(open_llama()), []
    for row in range(8):
        batches.clear()
        model.generate(chat(row % 2, 10 + row), TEXT, temperature=1, seed=row)
        costs.append(sum(map(len, batches)))
    assert max(costs[2:]) < min(costs[:2]) - 200
    assert model._runtime._runner.scheduler._cache.context.sequences == 1
    assert_fresh(sampled, open_llama())


def test_a_batch_reads_each_prefix_once_and_keeps_it_warm(open_llama, sampled, batches):
    model = lr.LlamaCpp(open_llama(), drafts=False, parallel=4)
    for number, system in enumerate([0, 1, 0, 1]):
        batches.clear()
        rows = list(model.batch([chat(system, 10 * number + n) for n in range(6)], TEXT))
        own = sum(row.prompt_tokens - 300 + row.completion_tokens for row in rows)
        # A small window cache has no room to keep both prefixes, but the rows still share one.
        is_kept = number >= 2 and model.llm.context_params.swa_full
        assert sum(map(len, batches)) < own + (0 if is_kept else 300)
        assert len(batches) < 6 * 30 * 2 / 3
    assert_fresh(sampled, open_llama())


def test_a_shared_prefix_is_stored_once(open_llama, batches):
    model = lr.LlamaCpp(open_llama(n_ctx=1280), drafts=False, parallel=6)
    list(model.batch([chat(0, n) for n in range(6)], TEXT))
    assert 6 in map(len, batches)  # Apart, the six would take over 2,700 cells.


def test_requests_that_do_not_fit_together_wait_or_are_evicted(
    open_llama, sampled, eager_drafts, monkeypatch
):
    evictions, make_room = [], Scheduler._make_room
    monkeypatch.setattr(Scheduler, "_make_room", lambda it: (evictions.append(1), make_room(it)))
    llm = open_llama(n_ctx=512)
    prompts = [letters(n, 60) for n in range(6)]
    long = lr.regex("[a-d]{150}")
    rows = list(lr.LlamaCpp(llm).batch(prompts, long, describe=False, temperature=1, seed=1))
    assert [len(row.text) for row in rows] == [150] * 6
    assert evictions or llm.metadata["general.architecture"] == "mamba"  # It has no cells.
    assert_fresh(sampled, open_llama())


def test_streams_and_direct_calls_disturb_nothing(open_llama, sampled, eager_drafts):
    llm = open_llama()
    model, long = lr.LlamaCpp(llm), lr.regex("[a-d]{90}")
    paused = model.stream(chat(0, 1), long)
    next(paused)
    llm.reset()
    llm.create_completion("Something else", max_tokens=2)
    next(paused)
    others = [model.stream(chat(0, n), long) for n in (2, 3)]
    for number, _ in enumerate(zip_longest(*others)):
        if number == 40:
            llm.reset()
    assert len(list(paused)[-1].value) == 90
    assert_fresh(sampled, open_llama())


def test_an_adapter_applies_to_parallel_work_too(paths, tmp_path, sampled):
    options = {"n_ctx": 1024, "lora_path": str(tiny_adapter(tmp_path / "lora.gguf")), **QUIET}
    list(lr.LlamaCpp(Llama(paths["llama"], **options)).batch(["a", "b", "c"], TEXT))
    assert_fresh(sampled, Llama(paths["llama"], **options))
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_fresh(sampled, Llama(paths["llama"], n_ctx=1024, **QUIET))


@pytest.fixture
def tiny(paths):
    # In older releases, flash attention rounds by more than `assert_fresh` allows.
    with lr.LlamaCpp(paths["llama"], n_ctx=2048, flash_attn=False, **QUIET) as model:
        yield model


@pytest.mark.parametrize("options", [{"temperature": 0}, {"temperature": 1, "repeat_penalty": 1.2}])
def test_drafts_change_no_draw(paths, eager_drafts, batches, options):
    texts, widths = [], []
    for drafts in (False, True):
        batches.clear()
        model = lr.LlamaCpp(paths["llama"], drafts=drafts, n_ctx=1024, **QUIET)
        form = lr.regex("([ab]{9},key:){3}[ab]")
        texts.append(
            [model.generate("abba" * 9 + "aaab" * 9, form, seed=n, **options) for n in range(12)]
        )
        widths.append(list(map(len, batches)))
    assert texts[0] == texts[1]
    assert sum(widths[1]) > sum(widths[0])
    assert len(widths[1]) < len(widths[0]) or not options["temperature"]


def test_each_sequence_has_its_own_seed_and_a_reset_repeats_it(tiny):
    def write(seed):
        return tiny.generate("Hi", TEXT, temperature=1, seed=seed)

    alone = [write(seed) for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(write, range(6))) == alone
    tiny.llm.reset()
    assert write(0) == alone[0] != alone[1]
    assert tiny._runtime._runner.scheduler._cache.context.sequences == 1


def test_interleaved_streams_share_their_steps(tiny, batches):
    streams = [tiny.stream(chat(n, n), TEXT) for n in range(2)]
    list(zip_longest(*streams))
    assert len(batches) < 30 + 6
    assert sum(map(len, batches)) < 2 * 600


def test_a_stream_that_nobody_reads_stops_running(tiny, batches):
    paused = tiny.stream("Hi", lr.regex("[a-d]{500}"), describe=False)
    next(paused)
    tiny.generate("Ho", lr.regex("[e-h]{300}"), describe=False)
    assert sum(map(len, batches)) < 300 + 200
    assert len(list(paused)[-1].value) == 500


def test_a_sequence_that_fails_leaves_the_others_alone(tiny, monkeypatch):
    from llamarail._backends.llama.samplers import TokenSampler

    pick, victims = TokenSampler.pick, []

    def fail_the_first(sampler, logits, mask, history):
        victims.append(sampler)
        if sampler is victims[0] and len(history) > 5:
            raise MemoryError
        return pick(sampler, logits, mask, history)

    monkeypatch.setattr(TokenSampler, "pick", fail_the_first)
    first, *rest = tiny.batch(["a", "b", "c"], TEXT, return_exceptions=True)
    assert isinstance(first, MemoryError) and [len(row.text) for row in rest] == [30, 30]


def test_ctrl_c_ends_one_call_and_a_paused_stream_goes_on(tiny, paths, sampled, monkeypatch):
    paused = tiny.stream(chat(0, 0), TEXT)
    next(paused)
    decode = llama_cpp.llama_decode

    def interrupt(context, batch):
        monkeypatch.setattr(llama_cpp, "llama_decode", decode)
        decode(context, batch)
        raise KeyboardInterrupt

    monkeypatch.setattr(llama_cpp, "llama_decode", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tiny.generate(chat(0, 1), TEXT)
    assert len(list(paused)[-1].value) == 30
    assert_fresh(sampled, Llama(paths["llama"], n_ctx=1024, **QUIET), 25)


def test_without_memory_for_a_second_cache_requests_take_turns(tiny, monkeypatch):
    monkeypatch.setattr(llama_cpp, "llama_init_from_model", lambda *_: None)
    with pytest.warns(lr.LlamarailWarning, match="take turns"):
        assert len(list(tiny.batch(["a", "b", "c"], TEXT))) == 3
