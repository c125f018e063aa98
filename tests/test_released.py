"""A program written against a release keeps working."""

import json
from pathlib import Path

from tests.support.surface import surface


def test_every_released_name_argument_and_flag_is_still_there():
    released = json.loads((Path(__file__).parent / "data" / "released.json").read_text())
    assert sorted(set(released) - surface()) == []
