"""Installs that lack packages, in a process where importing those fails."""

import subprocess
import sys

import pytest

COMPILED = ["llama_cpp", "numba", "jsonschema", "referencing", "starlette", "uvicorn"]
EXPORT_ONLY = [*COMPILED, "numpy", "jinja2"]
HIDE = """
import sys

class Hidden:
    def find_spec(self, name, *_):
        if name in {!r}:
            raise ModuleNotFoundError(f"No module named {{name!r}}", name=name)

sys.meta_path.insert(0, Hidden())
import llamarail as lr
from llamarail._cli import main
"""


def run(missing, code):
    command = [sys.executable, "-c", HIDE.format(missing) + code]
    return subprocess.run(command, input="a", capture_output=True, text=True)


def test_exporting_needs_no_numpy():
    code = r"""
from datetime import date
import pydantic

Event = pydantic.create_model("Event", day=(date, ...), tags=(list[str], ...))
schema = {"$defs": {"a": {"type": "string", "pattern": "^a"}}, "items": {"$ref": "#/$defs/a"}}
for it in lr.typed(Event), lr.json_schema(schema), lr.regex(r"(?i)\w+é"):
    assert it.to_gbnf() and it.to_ollama_format()
main(["export", "--choice", "a", "--choice", "b"])
"""
    done = run([*EXPORT_ONLY, "babel", "regex", "interegular"], code)
    assert done.stdout.startswith("root ::= "), done.stderr
    assert not run(EXPORT_ONLY, 'assert lr.typed(lr.Quote, source="a b").to_gbnf()').stderr


@pytest.mark.parametrize("server", ["llama_server", "ollama_host"])
def test_servers_need_no_compiled_engine(server, request):
    url = request.getfixturevalue(server)
    model = (
        f"LlamaServer({url!r})" if server == "llama_server" else f"Ollama('smollm2', host={url!r})"
    )
    done = run(COMPILED, f"print(lr.{model}.generate('Is snow white?', bool))")
    assert done.stdout in ("True\n", "False\n"), done.stderr


@pytest.mark.parametrize(
    ("missing", "code", "packages"),
    [
        (COMPILED, "lr.LlamaCpp", "llama-cpp-python numba"),
        (COMPILED, "lr.regex('a').logits_processor(None)", "llama-cpp-python numba"),
        (EXPORT_ONLY, "lr.regex('a').matches('a')", "numpy jinja2"),
        (EXPORT_ONLY, "lr.LlamaServer", "numpy jinja2"),
        (EXPORT_ONLY, "main(['check', 'a', '--regex', 'a'])", "numpy jinja2"),
        (
            ["tqdm"],
            "main('batch - --regex a --model m'.split())",
            "httpx pydantic tqdm",
        ),
        (["chardet"], "main(['export', '--schema', '-'])", "chardet"),
        (["starlette"], "main(['serve', '--model', 'm'])", "starlette uvicorn jsonschema"),
        (["pydantic"], "lr.typed(int)", "httpx pydantic tqdm"),
    ],
)
def test_a_missing_package_names_the_command_to_run(missing, code, packages):
    assert run(missing, code).stderr.endswith(f"is not installed; run: pip install {packages}\n")
