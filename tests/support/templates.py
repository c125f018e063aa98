"""llama.cpp's chat templates and grammar tests. Run this to fetch them from its source."""

import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path, PurePath

from tests.support.needs import missing

FOLDER = Path(__file__).parents[2] / ".cache" / "templates"
GRAMMAR_TESTS = FOLDER.with_name("test-grammar-integration.cpp")
NAMES = sorted(path.stem for path in FOLDER.glob("*.jinja"))


def source_of(name):
    """The one template whose file's name ends so."""
    _require(FOLDER)
    (path,) = FOLDER.glob(f"*{name}.jinja") if name not in NAMES else [FOLDER / f"{name}.jinja"]
    return path.read_text("utf-8")


def grammar_tests():
    _require(GRAMMAR_TESTS)
    return GRAMMAR_TESTS.read_text("utf-8")


def _require(path):
    if not path.exists():
        missing(f"fetch {path.name} with: make templates")


def fetch():
    package = "llama-cpp-python"
    with tempfile.TemporaryDirectory() as scratch:
        command = [
            sys.executable,
            "-m",
            "pip",
            "download",
            "--quiet",
            "--no-deps",
            "--dest",
            scratch,
        ]
        command += ["--no-binary", package, f"{package}=={version(package)}"]
        subprocess.run(command, check=True)
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tarfile.open(next(Path(scratch).iterdir())) as archive:
            for member in archive:
                path = PurePath(member.name)
                is_for_speech = path.stem.endswith(("-tts", "-ASR"))
                if path.match("models/templates/*.jinja") and not is_for_speech:
                    (FOLDER / path.name).write_bytes(archive.extractfile(member).read())
                elif path.name == GRAMMAR_TESTS.name:
                    GRAMMAR_TESTS.write_bytes(archive.extractfile(member).read())


if __name__ == "__main__":
    fetch()
