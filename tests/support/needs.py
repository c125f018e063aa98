"""What a test does when a program or data from outside the project is not there."""

import os

import pytest


def missing(remedy):
    """Skip the test. In CI fail it, or a suite could stop running with nobody the wiser."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(remedy)
