"""A server may lose a reply half way, and write it anew."""

import pytest

import llamarail as lr
from llamarail._tasks.transcript import Ending, Piece, Restart, Transcript
from tests.support.scripted import Scripted

RESTART = Restart(lr.BackendError("the context is full"))


@pytest.fixture
def transcript():
    return Transcript(Scripted()._request("Hi", lr.regex("[a-z]+"), {"describe": False}))


def test_a_reply_that_nobody_has_seen_starts_again(transcript):
    events = [Piece("lost"), RESTART, Piece("found"), Ending("stop", 0, 1)]
    assert transcript.read(events).text == "found"


def test_a_stream_that_has_shown_text_raises_instead(transcript):
    assert transcript.step(Piece("shown")).text == "shown"
    with pytest.raises(lr.BackendError, match="the context is full"):
        transcript.step(RESTART)
