"""Pictures on each back end, with the real SmolVLM."""

import asyncio
import json
from pathlib import Path

import httpx
import openai
import pytest
from llama_cpp import Llama
from llama_cpp.llama_chat_format import MTMDChatHandler
from pydantic import BaseModel

import llamarail as lr
from llamarail._backends.llama import native
from llamarail._cli import main
from tests.support import vision_model
from tests.support.backends import slow
from tests.support.pictures import COLOURS, QUESTION, asking, image_part, lettered, picture
from tests.support.servers import OllamaServer, new_llama_server, new_llamarail_server

COLOUR = lr.choice(COLOURS)
SMOLVLM_GO = (
    "<|im_start|>{{- range .Messages }}User: {{ .Content }}<end_of_utterance>\n{{ end }}Assistant:"
)


@pytest.fixture(scope="module")
def files():
    return vision_model.converted_or_skip()


@pytest.fixture(scope="module")
def full_files():
    return vision_model.converted_or_skip(vision_model.ONE_TILE)


@pytest.fixture(scope="module")
def local(full_files):
    weights, projector = full_files
    with lr.LlamaCpp(weights, mmproj=projector, n_threads=1, n_ctx=2048) as model:
        yield model


@pytest.fixture(scope="module", params=["in process", *slow("llama-server", "ollama")])
def seeing(request, files, tmp_path_factory):
    weights, projector = files
    folder = tmp_path_factory.mktemp("server")
    if request.param == "in process":
        yield request.getfixturevalue("local")
    elif request.param == "llama-server":
        flags = "--mmproj", projector, "--flash-attn", "off"
        with new_llama_server(weights, folder, *flags) as server:
            yield lr.LlamaServer(server.url)
    else:
        with OllamaServer(folder) as server:
            server.create("eyes", weights, SMOLVLM_GO, projector=projector)
            yield lr.Ollama("eyes", server.url)


def test_pictures_are_told_apart_in_turn_and_in_a_batch(seeing):
    red, blue = picture("red"), picture("blue")
    assert seeing.generate(QUESTION, COLOUR, images=red) == "red"
    assert list(seeing.stream(asking(blue, QUESTION), COLOUR))[-1].value == "blue"
    reply = asyncio.run(seeing.achat(QUESTION, output=COLOUR, images=[blue]))
    assert reply.value == "blue"
    prompts = [QUESTION, "Say yellow.", QUESTION]
    first, _, last = seeing.batch(prompts, COLOUR, images=[red, None, [blue]])
    assert (first.value, last.value) == ("red", "blue")


def test_a_second_question_does_not_encode_again(local, monkeypatch):
    red = picture("red")
    local.generate(QUESTION, COLOUR, images=red)
    monkeypatch.delattr(native.Projector, "encode")
    assert local.generate(asking("Name the colour of this:", red), COLOUR) == "red"
    assert next(iter(local.probabilities(asking(red, QUESTION), COLOUR))) == "red"


def test_extract_reads_a_scanned_page(local, llm, tmp_path):
    class Sign(BaseModel):
        word: str

    lettered("HELLO").save(path := tmp_path / "scan.pdf")
    done = local.extract(path, Sign, instruction="What word is written?", max_tokens=20)
    assert "hello" in done.value.word.lower()
    with pytest.raises(lr.ConstraintError, match=r"every page is a scan.*no quotes"):
        local.extract(path, lr.Quote)
    with pytest.raises(lr.BackendError, match=r"every page is a scan.*mmproj="):
        lr.LlamaCpp(llm).extract(path, Sign)


def test_a_model_that_cannot_see_says_what_to_pass(llm, llama_server, model_path, files):
    for model in lr.LlamaCpp(llm), lr.LlamaServer(llama_server):
        with pytest.raises(lr.BackendError, match=r"has an image.*--mmproj"):
            model.generate(QUESTION, COLOUR, images=picture("red"))
    with pytest.raises(lr.BackendError, match=r"cannot load .* as a projector"):
        lr.LlamaCpp(llm, mmproj=model_path)


@pytest.mark.slow
def test_the_callback_works_with_llama_cpp_pythons_own_handler(full_files):
    weights, projector = map(str, full_files)
    handler = MTMDChatHandler(projector, verbose=False)
    llm = Llama(weights, chat_handler=handler, n_ctx=1024, n_threads=1, verbose=False)
    processor = lr.regex(" (Red|Green|Blue)").logits_processor(llm)
    for colour in "red", "blue":
        chat = asking(picture(colour), QUESTION)
        reply = llm.create_chat_completion(chat, logits_processor=processor, temperature=0)
        processor.raise_if_failed()
        assert reply["choices"][0]["message"]["content"] == f" {colour.title()}"


def test_serve_takes_data_urls_on_both_routes_and_nothing_else(files, tmp_path):
    flags = "--model", files[0], "--mmproj", files[1], "--threads", 1
    (path := tmp_path / "red.png").write_bytes(red := picture("red"))
    url = image_part(red + bytes(2**21))["image_url"]["url"]  # As large as a photo.
    options = {"model": "any", "extra_body": {"structured_outputs": {"choice": COLOURS}}}
    with new_llamarail_server(tmp_path, *flags) as server:
        http = httpx.Client(trust_env=False)
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", http_client=http)

        def respond(url):
            parts = [
                {"type": "input_image", "image_url": url},
                {"type": "input_text", "text": QUESTION},
            ]
            return client.responses.create(input=[{"role": "user", "content": parts}], **options)

        chat = client.chat.completions.create(messages=asking(picture("blue"), QUESTION), **options)
        assert (chat.choices[0].message.content, respond(url).output_text) == ("blue", "red")
        for refused in str(path), path.as_uri(), f"{server.url}/health":
            with pytest.raises(openai.BadRequestError, match="no address is fetched"):
                respond(refused)


def test_the_command_takes_a_picture_a_folder_and_a_column(files, tmp_path, monkeypatch, capsys):
    def run(*words):
        model = "--model", files[0], "--mmproj", files[1], "--threads", 1
        main([*map(str, (*words, *model)), *(f"--choice={it}" for it in COLOURS)])
        return capsys.readouterr().out.splitlines()

    monkeypatch.chdir(tmp_path)
    Path("in/pictures").mkdir(parents=True)
    Path("in/pictures/a.png").write_bytes(picture("green"))
    Path("in/pictures/b.png").write_text("No picture.")
    Path("in/rows.csv").write_text("id,Photo\n1,pictures/a.png\n2,pictures/b.png\n")
    assert run("generate", QUESTION, "--image", "in/pictures/a.png") == ["green"]
    for source in ["in/pictures"], ["in/rows.csv", "--image-field", "Photo"]:
        good, bad = map(json.loads, run("batch", *source, "--instruction", QUESTION))
        assert good["value"] == "green" and "b.png: it is no image" in bad["error"]["message"]
