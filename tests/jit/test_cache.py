"""Whatever happens to Numba's cache, a kernel gives the right answer."""

import errno
import importlib.util
import random
import sys

import pytest
from numba.core import caching, config

SOURCE = """
from llamarail_jit.compiler import kernel

@kernel
def scale(x):
    return x * {}
"""


def zeroed_middle(data):
    """It still unpickles, as the hole lies within the machine code."""
    middle = max(data.find(b"ELF"), 0) + 64
    return data[:middle] + bytes(200) + data[middle + 200 :]


DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "garbage": lambda data: random.Random(0).randbytes(len(data)),
    "a hole": zeroed_middle,
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Gives the kernel as a new process would have it."""
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    path = tmp_path / "scaling.py"

    def load(factor=None):
        if factor:
            path.write_text(SOURCE.format(factor))
        spec = importlib.util.spec_from_file_location("scaling", path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "scaling", module)
        spec.loader.exec_module(module)
        return module.scale

    return load


def damage(folder, suffix, change):
    (path,) = folder.rglob(f"*.{suffix}")
    path.write_bytes(change(path.read_bytes()))


def refuse_writes(monkeypatch, code, suffix=""):
    """A mock, since a test cannot fill a disk, and permissions do not bind root."""

    def failing_open(path, mode):
        if "w" in mode and suffix in path:
            raise OSError(code, errno.errorcode[code])
        return open(path, mode)

    monkeypatch.setattr(caching, "open", failing_open, raising=False)


def is_cached(scale):
    assert scale(2) == 6
    return bool(scale.stats.cache_hits)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_file_is_mended(load, tmp_path, suffix, kind):
    assert not is_cached(load(3))
    damage(tmp_path, suffix, DAMAGE[kind])
    assert [is_cached(load()), is_cached(load())] == [False, True]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS, errno.EACCES])
def test_a_folder_that_refuses_the_save(load, monkeypatch, code):
    scale = load(3)
    refuse_writes(monkeypatch, code)
    assert not is_cached(scale)


def test_no_folder_is_writable(load, monkeypatch):
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    assert [is_cached(load(3)), is_cached(load())] == [False, False]


def test_damage_that_cannot_be_mended(load, tmp_path, monkeypatch):
    assert not is_cached(load(3))
    damage(tmp_path, "nbi", DAMAGE["empty"])
    refuse_writes(monkeypatch, errno.EROFS)
    assert [is_cached(load()), is_cached(load())] == [False, False]


def test_half_a_save_does_not_bring_older_code_back(load, monkeypatch):
    assert load(1000)(2) == 2000
    refuse_writes(monkeypatch, errno.ENOSPC, ".nbc")
    assert [is_cached(load(3)), is_cached(load())] == [False, False]


def test_what_was_built_with_the_wheel_serves_the_same_source(load, tmp_path):
    assert load(3)(2) == 6
    (folder,) = (tmp_path / "cache").iterdir()
    folder.rename(tmp_path / "built")
    assert is_cached(load(3))  # The file is written again, as an install does.
    assert load(4)(2) == 8
    damage(tmp_path / "built", "nbc", zeroed_middle)
    assert not is_cached(load(3))
