"""Runs the Python samples of each page, in order and in one namespace."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from examples.demo_model import GRANITE, GRANITE_REPOSITORY, converted
from tests.support import vision_model
from tests.support.hub import fake_hub

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def samples(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))


@pytest.mark.parametrize("page", list(filter(samples, PAGES)), ids=lambda page: page.name)
def test_samples_run(page, model_path, tmp_path, request):
    source, environment = samples(page), {}
    if "localhost:8080" in source:
        source = source.replace("http://localhost:8080", request.getfixturevalue("llama_server"))
    if "localhost:8000" in source:
        source = source.replace("http://localhost:8000", request.getfixturevalue("served").url)
    if re.search(r"\.Ollama\(|from_ollama\(", source):
        environment["OLLAMA_HOST"] = request.getfixturevalue("ollama_host")
        environment["OLLAMA_MODELS"] = str(request.getfixturevalue("ollama_models"))
    if "vision.gguf" in source:
        for name, file in zip(("vision", "mmproj"), vision_model.converted_or_skip(), strict=True):
            (tmp_path / f"{name}.gguf").symlink_to(file)
    (tmp_path / "model.gguf").symlink_to(model_path)
    (tmp_path / "sample.py").write_text(source, "utf-8")
    repositories = {GRANITE_REPOSITORY: {"granite-4.0-350m-Q8_0.gguf": converted(GRANITE)}}
    with fake_hub(repositories, tmp_path / "hub") as hub:
        command = [sys.executable, "sample.py"]
        subprocess.run(command, cwd=tmp_path, env=hub.environment | environment, check=True)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
