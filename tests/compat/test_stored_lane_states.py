"""States of version 3, with lanes and changed weights, give the batches that they always gave."""

import json

import pytest
from common import FIXTURES
from lane_jobs import Job

import feedline as fl

R = fl.Dataset.range
FIRST, SECOND = {"web": 3, "code": 1}, {"web": 1, "code": 1, "math": 2}


def add_noise(number, rng):
    return number + rng.bit_generator.random_raw() % 2 / 2


def mixture(weights, index=0):
    def source(name):
        numbers = R(ord(name[0]) * 100, ord(name[0]) * 100 + 40).part(4, index, seed=1).repeat()
        return numbers.shuffle(3, seed=0).random_map(add_noise, seed=0)

    mixed = fl.Dataset.mix({name: source(name) for name in weights}, weights, lambda n: 1 + n % 3)
    return mixed.shuffle(4, seed=2)


def lanes(weights):
    return lambda *place: fl.Dataset.from_lanes(lambda at: mixture(weights, at), 4, 12, *place)


def sharded(weights):
    return lambda *place: mixture(weights).sharded_batch(6, *place)


JOBS = {"lanes": lanes, "sharded": sharded}


def run(make):
    """The states of a job one step after a change of its weights, and its next batches."""
    job = Job(make(FIRST), 2)
    job.steps(3)
    job = Job(make(SECOND), 2, job.merged(), allow_changes=True)
    job.steps(1)
    return {"merged": job.merged(), "one rank": job.states()[1], "batches": job.steps(8)}


@pytest.mark.filterwarnings("ignore:.*state lacks")
@pytest.mark.parametrize("name", JOBS)
def test_a_stored_state_goes_on_as_it_did(name):
    stored = json.loads((FIXTURES / "lane-states-v3.json").read_text())[name]
    for state in (stored["merged"], stored["one rank"]):
        assert Job(JOBS[name](SECOND), 3, state).steps(8) == stored["batches"]
    assert run(JOBS[name])["batches"] == stored["batches"]
