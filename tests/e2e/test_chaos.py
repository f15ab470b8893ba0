"""A seeded sample of `make chaos`."""

import random

import pytest

from tests.chaos import ROUTES, trial

RNG = random.Random(1)
SAMPLE = [
    (route, RNG.randrange(*writes), resumes)
    for route in ROUTES
    for writes, resumes in (((3, 14), False), ((12, 26), True))
]


@pytest.mark.slow
@pytest.mark.parametrize(("route", "kill_at", "resumes"), SAMPLE)
def test_a_kill_at_a_write_leaves_nothing_and_doubles_nothing(route, kill_at, resumes):
    assert trial(route, kill_at, resumes) == kill_at
