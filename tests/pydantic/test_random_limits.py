"""Types with random limits: walks stay inside them, and so reach the edges of narrow ranges."""

import os
import random
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from typing import Annotated

import pydantic as p
import pytest

import llamarail as lr
from tests.support.walks import byte_vocabulary, random_walk
from tests.support.zoo import UNCHANGED

ROUNDS = int(os.environ.get("LLAMARAIL_ROUNDS", "12"))


def between(rng, low, high):
    limits = {rng.choice(["ge", "gt"]): low, rng.choice(["le", "lt"]): high}
    return dict(rng.sample(sorted(limits.items()), rng.choice([1, 2, 2, 2])))


def some_zone(rng):
    return rng.choice([None, timezone(timedelta(minutes=rng.choice([0, 330, -480, 840])))])


def some_span(rng):
    return timedelta(seconds=2 + rng.random() * rng.choice([3, 200, 10**4, 10**6, 10**8]))


def dates(rng):
    start = date(1999, 12, 1) + timedelta(rng.randrange(900))
    return date, between(rng, start, start + timedelta(rng.choice([2, 40, 800])))


def datetimes(rng):
    start = datetime(1999, 12, 31, tzinfo=some_zone(rng)) + some_span(rng)
    end = start + some_span(rng)
    if start.tzinfo:
        end = end.astimezone(some_zone(rng) or start.tzinfo)
    return datetime, between(rng, start, end)


def times(rng):
    zone = some_zone(rng)
    start, end = sorted(rng.sample(range(24), 2))
    return time, between(rng, time(start, 30, 0, rng.choice([0, 5]), zone), time(end, tzinfo=zone))


def durations(rng):
    start = some_span(rng) * rng.choice([1, 0, -1])
    return timedelta, between(rng, start, start + some_span(rng))


def decimals(rng):
    start = Decimal(rng.randrange(-300, 300)).scaleb(-rng.randrange(4))
    limits = between(rng, start, start + rng.choice([1, 10**4, 10**17]))
    digits = {
        "max_digits": rng.choice([3, 5, 14, 16, 24]),
        "decimal_places": rng.choice([0, 2, 3, 8]),
        "multiple_of": Decimal(rng.choice(["0.01", "0.25", "3"])),
    }
    return Decimal, limits | dict(rng.sample(sorted(digits.items()), rng.randrange(4)))


def floats(rng):
    start = rng.randrange(-300, 300) / rng.choice([1, 10, 7])
    limits = between(rng, start, start + rng.choice([3, 1e5, 1e12, 1e17]))
    return float, limits | {"multiple_of": rng.choice([None, 0.1, 0.01, 0.25, 0.3, 2, 2.5, 3])}


def fractions(rng):
    start = rng.randrange(-9, 9) / rng.choice([7, 10])
    return Fraction, between(rng, start, start + 1 / 3)


def sized(rng):
    low = rng.choice([0, 1, 18, 25])
    kinds = [bytes, p.Base64Bytes, p.EmailStr, p.HttpUrl, p.AnyUrl, p.RedisDsn, p.SecretStr]
    return rng.choice(kinds), {"min_length": low, "max_length": low + rng.choice([20, 30])}


@pytest.mark.parametrize(
    "make", [dates, datetimes, times, durations, decimals, floats, fractions, sized]
)
def test_pydantic_accepts_every_walk(make):
    rng, compiled = random.Random(make.__name__), 0
    for _ in range(ROUNDS):
        kind, limits = make(rng)
        # After a validator, Pydantic checks the limits in Python and not in its core.
        annotation = Annotated[(kind, *[UNCHANGED] * rng.randrange(2), p.Field(**limits))]
        try:
            constraint = lr.typed(annotation)
        except lr.ConstraintError as error:
            assert "multiple_of" in limits or "max_digits" in limits, (annotation, error)
            continue
        compiled += 1
        judge = p.TypeAdapter(annotation)
        for _ in range(15):
            written = random_walk(constraint, byte_vocabulary(), rng, 60)
            try:
                judge.validate_json(written)
            except p.ValidationError as error:
                pytest.fail(f"{annotation} wrote {written}: {error}")
    assert compiled > ROUNDS / 2
