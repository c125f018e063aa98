"""Pictures in the scheduler, on random weights for the families that read them in their own way."""

import io

import llama_cpp
import numpy as np
import pytest
from llama_cpp import Llama, llama_chat_format, llama_get_logits_ith
from packaging.version import Version
from PIL import Image

import llamarail as lr
from llamarail._backends.llama import native
from llamarail._tasks.settings import Tuning
from tests.support.pictures import asking
from tests.support.tiny_models import tiny_model, tiny_projector

pytestmark = pytest.mark.skipif(
    Version(llama_cpp.__version__) < Version("0.3.28"), reason="this version takes no images"
)

FAMILIES = {"gemma3": "gemma3", "qwen2vl": "qwen2vl_merger", "qwen35": "qwen2vl_merger"}
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for it in m.content %}{{ it.text if it.type == 'text' else it.image_url.url }}{% endfor %}"
    "{% endif %}<|im_end|>{% endfor %}<|im_start|>"
)
DIGITS, OPTIONS = lr.regex("[0-9]{8}"), {"describe": False}


def noise(seed, size=(64, 48)):
    pixels = np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)
    Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


@pytest.fixture(scope="module", params=FAMILIES)
def files(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeing")
    weights = tiny_model(folder / "model.gguf", request.param, template=TEMPLATE)
    return weights, tiny_projector(folder / "projector.gguf", FAMILIES[request.param])


def opened(files, **options):
    return lr.LlamaCpp(files[0], mmproj=files[1], n_threads=1, flash_attn=False, **options)


def chats():
    start = "A long start that many of these rows share:"
    rows = [(start, noise(seed % 3), f"Question {seed % 2}?") for seed in range(6)]
    rows += [
        (start, noise(0), "and", noise(1, (40, 90))),
        (start, noise(1, (40, 90)), "and", noise(0)),
    ]
    return [asking(*parts) for parts in [*rows, (start,), (noise(2),)]]


def assert_alike(answers, alone):
    assert [it.text for it in answers] == [it.text for it in alone]
    chances = ([it.confidence[""] for it in each] for each in (answers, alone))
    np.testing.assert_allclose(*chances, rtol=0.1)


@pytest.mark.parametrize("n_ctx", [256, 2048])
def test_answers_are_the_same_alone_in_turn_and_together(files, n_ctx):
    with opened(files, n_ctx=n_ctx) as model:
        alone = []
        for chat in chats():
            model.llm.reset()
            alone.append(model.complete(chat, DIGITS, **OPTIONS))
        assert len({it.confidence[""] for it in alone}) == len(alone)
        assert_alike([model.complete(it, DIGITS, **OPTIONS) for it in chats() * 2], alone * 2)
        assert_alike(list(model.batch(chats() * 2, DIGITS, **OPTIONS)), alone * 2)


def test_the_logits_are_those_of_llama_cpp_pythons_handler_on_the_same_llama(files, monkeypatch):
    if not hasattr(llama_chat_format, "MTMDChatHandler"):
        pytest.skip("this llama-cpp-python has no handler for any projector")
    handler = llama_chat_format.MTMDChatHandler(str(files[1]), verbose=False)
    llm = Llama(str(files[0]), chat_handler=handler, n_ctx=1024, n_threads=1, verbose=False)
    model, ours = lr.LlamaCpp(llm, mmproj=files[1]), []
    tuning = Tuning(logits_processor=[lambda _, scores: ours.append(scores.copy()) or scores])
    # The handler stops once it has read the prompt. To go on, it would misread it on qwen35.
    monkeypatch.setattr(llm, "create_completion", lambda **_: 1 / 0)
    wide = noise(1, (40, 90))
    # With one text each, since the handler puts no line break between two.
    for chat in (asking(noise(0), "Why?"), asking(noise(2), "Why?"), asking("And", wide, noise(0))):
        with pytest.raises(ZeroDivisionError):
            llm.create_chat_completion(chat)
        theirs = np.ctypeslib.as_array(llama_get_logits_ith(llm.ctx, -1), (llm.n_vocab(),)).copy()
        model._runtime.run(model._answerer(lr.regex("[0-9]"), OPTIONS, tuning)(chat, None))
        np.testing.assert_allclose(ours.pop(), theirs, atol=0.001)


def test_a_loaded_state_does_not_pass_for_the_last_picture(files):
    with opened(files) as model:
        model.complete(asking(noise(0)), DIGITS, **OPTIONS)
        state = model.llm.save_state()
        expected = model.complete(asking(noise(1)), DIGITS, **OPTIONS)
        model.llm.load_state(state)
        assert_alike([model.complete(asking(noise(1)), DIGITS, **OPTIONS)], [expected])


def test_rows_with_pictures_share_steps(files, monkeypatch):
    widths, decode = [], native.Context.decode
    monkeypatch.setattr(
        native.Context, "decode", lambda it, rows: widths.append(len(rows)) or decode(it, rows)
    )
    with opened(files) as model:
        list(model.batch(["?"] * 4, DIGITS, images=[noise(0), None, noise(1), noise(2)]))
    assert max(widths) == 4


@pytest.mark.parametrize("size", [(1, 1), (1, 1000), (1000, 1)])
def test_a_thin_picture_does_not_abort(files, size):
    with opened(files) as model:
        assert model.generate("?", DIGITS, images=noise(0, size)).isdigit()


def test_a_tile_that_must_be_read_at_once_and_is_too_large_is_an_error(tmp_path):
    files = tiny_model(tmp_path / "a", "gemma3"), tiny_projector(tmp_path / "b", "gemma3")
    with opened(files, n_ubatch=8) as model:
        refused, plain = model.batch(
            ["a", "b"], DIGITS, images=[noise(0), None], return_exceptions=True
        )
    assert "n_ubatch=16" in str(refused) and plain.value.isdigit()


def test_a_learned_task_is_refused_under_another_projector(tmp_path):
    weights, projector = (
        tiny_model(tmp_path / "a", "gemma3"),
        tiny_projector(tmp_path / "b", "gemma3"),
    )
    (other := tmp_path / "c").write_bytes(projector.read_bytes() + bytes(32))
    labels = lr.choice(["x", "y"])
    with opened((weights, projector)) as model:
        learned = model.learn([("a", "x"), ("b", "y")], labels)
    with opened((weights, other)) as model, pytest.raises(lr.LlamarailError, match="another model"):
        model.generate("a", labels, learned=learned)
