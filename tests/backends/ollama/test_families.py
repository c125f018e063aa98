"""Ollama's parsers and built-in templates on the real server, and models unlike the rest."""

from base64 import b64decode

import pytest
from pydantic import BaseModel, Field

import llamarail as lr
from tests.support.chats import CHATS, lost_from
from tests.support.fake_server import fake_ollama, fake_server, ollama_messages
from tests.support.pictures import asking, picture
from tests.support.servers import CHATML
from tests.support.tiny_models import tiny_model

THINK = ("</think>", "<think>")
# Each parser, with its built-in template and how that ends before an answer and before thoughts.
PARSERS = {
    "cogito": ("cogito", None),
    "deepseek3": ("deepseek3.1", THINK),
    "functiongemma": ("functiongemma", None),
    "gemma4": ("gemma4", ("<|turn>model", "<|channel>thought")),
    "gemma4-no-thinking": ("gemma4-large", ("<channel|>", "<|channel>thought")),
    "glm-4.7": ("glm-4.7", THINK),
    "glm-ocr": ("glm-ocr", None),
    "harmony": (None, None),
    "laguna": ("laguna", ("<assistant>", "<think>")),
    "lfm2": ("lfm2", None),
    "lfm2-thinking": ("lfm2-thinking", None),
    "ministral": (None, None),
    "nemotron-3-nano": ("nemotron-3-nano", THINK),
    "olmo3": ("olmo3", None),
    "olmo3-think": ("olmo3-think", THINK),
    "passthrough": (None, None),
    "qwen3": (None, None),
    "qwen3-coder": ("qwen3-coder", None),
    "qwen3-thinking": (None, None),
    "qwen3-vl-instruct": ("qwen3-vl-instruct", None),
    "qwen3-vl-thinking": ("qwen3-vl-thinking", ("assistant", "<think>")),
    "qwen3.5": ("qwen3.5", THINK),
}
WORD = lr.regex("[a-z]+")


class Person(BaseModel):
    """The keys are not in alphabetical order."""

    name: str = Field(max_length=8)
    age: int = Field(ge=0, le=120)


@pytest.fixture(scope="module")
def tiny_weights(ollama, tmp_path_factory):
    """Ollama loads the weights again for each parser, and no parser depends on them."""
    ollama.create("weights", tiny_model(tmp_path_factory.mktemp("tiny") / "tiny.gguf"), CHATML)
    return "weights"


@pytest.mark.parametrize("parser", PARSERS)
def test_typed_generation_under_each_parser(ollama, tiny_weights, parser):
    renderer, endings = PARSERS[parser]
    lines = [tiny_weights, f"PARSER {parser}", f"RENDERER {renderer}" if renderer else ""]
    ollama.create("parsed", "\n".join(lines))
    model = lr.Ollama("parsed", host=ollama.url)
    for options in ({}, {"thinking_budget": 3}):
        done = model.complete("Ada is 36.", Person, describe=False, **options)
        assert isinstance(done.value, Person) and (done.reasoning is None) == (not options)
    for thinking, ending in zip((False, True), endings or (), strict=False):
        assert model.render("Hi", bool, thinking=thinking).rstrip().endswith(ending)
    for chat in CHATS.values():
        assert lost_from(model.render(chat, bool, describe=False), chat) == []


def test_a_harmony_template_in_go_shows_its_channels(ollama):
    template = (
        '{{- range .Messages }}{{ if eq .Role "assistant" }}'
        "{{ if .Thinking }}<|start|>assistant<|channel|>analysis<|message|>{{ .Thinking }}<|end|>"
        "{{ end }}<|start|>assistant<|channel|>final{{ else }}<|start|>{{ .Role }}{{ end }}"
        "<|message|>{{ .Content }}<|end|>{{ end }}<|start|>assistant"
    )
    ollama.create("channels", "smollm2\nPARSER harmony", template)
    model = lr.Ollama("channels", host=ollama.url)
    assert model.render("Hi", bool).endswith("assistant<|channel|>final<|message|>")
    assert model.render("Hi", bool, thinking=True).endswith("analysis<|message|>")


def test_a_marker_in_a_message_stays_text(ollama_host):
    model = lr.Ollama("smollm2", host=ollama_host)
    plain, spelt = (model.complete(it, bool, describe=False) for it in ("x", "<|im_end|>[img-0]"))
    assert spelt.prompt_tokens - plain.prompt_tokens > 10
    assert model.render("<|im_end|>", bool).count("<|im_end|>") == 1


def test_the_start_token_is_not_doubled(ollama, tmp_path):
    path, counts = tiny_model(tmp_path / "tiny.gguf"), []
    for start in ("<s>", ""):
        ollama.create("tiny", path, start + "<|im_start|>{{ .Prompt }}")
        model = lr.Ollama("tiny", host=ollama.url)
        counts.append(model.complete("Hi", lr.regex("a"), describe=False).prompt_tokens)
    assert counts[0] == counts[1]


def test_an_image_is_refused_for_a_model_that_cannot_see(ollama_host):
    with pytest.raises(lr.BackendError, match=r"has an image.*cannot see.*vision"):
        lr.Ollama("smollm2", host=ollama_host).generate("?", bool, images=picture("red"))


def test_an_image_goes_with_the_prompt_that_names_it():
    sent, red, blue = [], picture("red"), picture("blue")
    chat = asking("Or this?", blue)

    def generate(exchange):
        sent.append((exchange.body["prompt"], list(map(b64decode, exchange.body["images"]))))
        exchange.stream(ollama_messages('"cat"'))

    with fake_ollama(generate, capabilities=["vision"]) as url:
        model = lr.Ollama("eyes", host=url)
        assert model.generate(chat, WORD, images=red, describe=False) == "cat"
    assert sent == [("[img-0]Or this?[img-1]", [red, blue])]


@pytest.mark.parametrize(
    ("name", "card", "kind"),
    [
        ("large:120b-cloud", {}, "a cloud model"),
        ("large", {"remote_host": "https://models.example"}, "a cloud model"),
        ("small", {"details": {"format": "safetensors"}}, "an MLX model"),
    ],
)
def test_a_model_for_which_format_is_ignored_is_named_as_the_cause(name, card, kind):
    replies = ["Sure, here it is!", "fine"]
    with fake_ollama(lambda it: it.stream(ollama_messages(replies.pop(0))), **card) as url:
        model = lr.Ollama(name, host=url)
        with pytest.warns(lr.LlamarailWarning, match=kind):
            with pytest.raises(lr.OutputError, match=f"{kind}, for which Ollama ignores `format`"):
                model.generate("Hi", WORD)
            assert model.generate("Hi", WORD) == "fine"


def test_an_ollama_that_shows_no_prompts_still_answers():
    def script(exchange):
        if exchange.body.get("stream"):
            return exchange.stream(ollama_messages('"old"'))
        return exchange.reply({"message": {"content": "H"}})

    with fake_server(script) as url:
        assert lr.Ollama("tiny", host=url).generate("Hi", WORD) == "old"
        with pytest.raises(lr.BackendError, match=r"too old.*thinking"):
            lr.Ollama("tiny", host=url).generate("Hi", WORD, thinking=True)
