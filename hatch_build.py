"""Compiles the kernels into the wheel, so that the first answer after an install need not wait.

They serve only the same CPU, Python and Numba, as where pip builds the wheel itself. Anywhere else
they are passed over, and the kernels compile on first use.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_PROGRAM = """
import sys
sys.path[:0] = "bridge", "jit"
from llamarail._backends.llama.warmup import compile_all
compile_all()
"""


class CompileKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._cache = TemporaryDirectory()
        if version == "editable":
            return
        environment = os.environ | {"NUMBA_CACHE_DIR": self._cache.name}
        if subprocess.call([sys.executable, "-B", "-c", _PROGRAM], cwd=self.root, env=environment):
            self.app.display_warning("The kernels will be compiled on first use.")
            return
        for path in Path(self._cache.name).rglob("*.nb[ci]"):
            build_data["force_include"][str(path)] = f"llamarail_jit/built/{path.name}"

    def finalize(self, *_: Any) -> None:
        self._cache.cleanup()
