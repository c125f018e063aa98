"""Runs each page's examples, and follows its links.

A page's Python blocks run in order and in one namespace. Of its shell blocks, only one that opens
the page is run.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from examples.demo_model import GRANITE, GRANITE_REPOSITORY, converted
from tests.support import vision_model
from tests.support.hub import fake_hub
from tests.support.servers import new_llamarail_server

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
# A block with one of these stands alone, so that the rest of its page runs where it has to skip.
OPTIONAL = re.compile(r"localhost:8080|lr\.Ollama\(|vision\.gguf")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def opening(page):
    return page.read_text("utf-8").partition("\n## ")[0]


def opening_commands(page):
    # The README's are `make demo` and `make test`, which runs this file.
    return "" if page == README else "".join(blocks(opening(page), "sh"))


def python_blocks(text, *, optional=False):
    return [it for it in blocks(text, "python") if bool(OPTIONAL.search(it)) == optional]


def run(command, folder, environment):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(command, cwd=folder, env={**environment, "PATH": path}, check=True)


def run_python(source, folder, environment):
    (folder / "example.py").write_text(source, "utf-8")
    run([sys.executable, "example.py"], folder, environment)


@each_page
def test_a_page_opens_with_an_example_that_is_run(page):
    assert opening_commands(page) or python_blocks(opening(page))


@each_page
def test_examples_run(page, model_path, tmp_path):
    commands, source = opening_commands(page), "\n".join(python_blocks(page.read_text("utf-8")))
    (tmp_path / "model.gguf").symlink_to(model_path)
    # Only the README gets the model that it names, which is the slower one.
    named = converted(GRANITE) if page == README else model_path
    repositories = {GRANITE_REPOSITORY: {"granite-4.0-350m-Q8_0.gguf": named}}
    with ExitStack() as stack:
        hub = stack.enter_context(fake_hub(repositories, tmp_path / "hub"))
        if serve := re.fullmatch(r"llamarail serve (.*)\n", commands):
            flags = [model_path if it == "model.gguf" else it for it in shlex.split(serve[1])]
            server = stack.enter_context(new_llamarail_server(tmp_path, *flags))
            source = source.replace("http://localhost:8000", server.url)
        else:
            run(["sh", "-ec", commands], tmp_path, hub.environment)
        run_python(source, tmp_path, hub.environment)


@pytest.mark.parametrize(
    "source",
    [it for page in PAGES for it in python_blocks(page.read_text("utf-8"), optional=True)],
    ids=lambda source: OPTIONAL.search(source)[0],
)
def test_an_example_that_needs_a_server_or_a_vision_model_runs(source, tmp_path, request):
    environment = dict(os.environ)
    if "localhost:8080" in source:
        source = source.replace("http://localhost:8080", request.getfixturevalue("llama_server"))
    if "lr.Ollama(" in source:
        environment["OLLAMA_HOST"] = request.getfixturevalue("ollama_host")
    if "vision.gguf" in source:
        for name, file in zip(("vision", "mmproj"), vision_model.converted_or_skip(), strict=True):
            (tmp_path / f"{name}.gguf").symlink_to(file)
    run_python(source, tmp_path, environment)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
