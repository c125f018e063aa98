import re
import runpy
from functools import partialmethod
from pathlib import Path

import pytest
from llama_cpp import Llama

EXAMPLES = Path(__file__).parents[3] / "examples"
OUTPUTS = {
    "demo": r"(?s)Invoice\(vendor=.*due_date +2025-\S+ +\d+% .*\n\(\d{3}\) \d{3}-\d{4}$",
    "callback": r"^\d+\.\d+\.\d+\.\d+$",
    "typed_generation": r"^Person\(name='Ada",
    "closing": r"^closed after \d+ tokens: Story\(",
    "reasoning": r"(?s)^Thoughts: \S.*Answer: (fish|mammal)$",
    "streaming": r"(?s)^\{\}\n.*\nCity\(name=",
    "tool_calls": r"It is sunny in|The timer will ring",
    "chat_handler": r'^\{"sentiment": "(positive|negative)"\}$',
}


@pytest.mark.filterwarnings("ignore::llamarail.LlamarailWarning")
@pytest.mark.parametrize("name", OUTPUTS)
def test_example_runs(name, model_path, monkeypatch, capsys):
    monkeypatch.setenv("MODEL", str(model_path))
    monkeypatch.syspath_prepend(EXAMPLES)
    one_thread = partialmethod(Llama.__init__, n_threads=1, n_threads_batch=1)
    monkeypatch.setattr(Llama, "__init__", one_thread)
    runpy.run_path(EXAMPLES / f"{name}.py", run_name="__main__")
    assert re.search(OUTPUTS[name], capsys.readouterr().out)
