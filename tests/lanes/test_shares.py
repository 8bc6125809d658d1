"""What each rank of a text job does and keeps, and how the job is shown."""

import gzip
import json
import random

import numpy as np
import pytest
from lane_jobs import Job

import feedline as fl

LANES, WEIGHTS = 16, {"web": 0.7, "code": 0.3}


@pytest.fixture
def tokenised():
    return []


@pytest.fixture
def build(tmp_path, tokenised):
    rng = random.Random(0)
    for name in WEIGHTS:
        for number in range(LANES):
            lines = [f"{name}-{number} {'x' * rng.randrange(30)}\n" for _ in range(300)]
            (tmp_path / f"{name}-{number}.gz").write_bytes(gzip.compress("".join(lines).encode()))

    def tokenize(line):
        tokenised.append(line.split()[0])
        return np.frombuffer(line, np.uint8)

    def lane(index):
        def corpus(name):
            lines = fl.TextLineDataset(tmp_path / f"{name}-*").part(LANES, index, seed=0).repeat()
            return lines.shuffle(10, seed=0).map(tokenize)

        return fl.Dataset.mix({name: corpus(name) for name in WEIGHTS}, WEIGHTS, len).pack(64)

    return lambda *place: fl.Dataset.from_lanes(lane, LANES, 2 * LANES, *place)


def test_each_rank_tokenises_only_its_own_files(build, tokenised):
    files, counts = [], []
    for place in [(0, 1), *((rank, 4) for rank in range(4))]:
        tokenised.clear()
        assert len(list(build(*place).take(20))) == 20
        files.append(set(tokenised))
        counts.append(len(tokenised))
    assert [len(own) for own in files] == [32, 8, 8, 8, 8]
    assert set.union(*files[1:]) == files[0]
    assert max(counts[1:]) < 1.1 * counts[0] / 4


@pytest.mark.parametrize("world_size", [1, LANES])
def test_a_state_has_under_400_bytes_for_each_lane_and_source(build, world_size):
    iterator = build(0, world_size).iterator(0)
    iterator.skip(30)
    next(iterator)
    assert len(json.dumps(iterator.state_dict())) < 400 * len(WEIGHTS) * LANES / world_size


def test_stats_and_explain_fold_the_lanes_and_name_the_sources(build):
    job = Job(build, 1)
    job.steps(3)
    stats = job.ranks[0].stats()
    maps = {stage.source: stage.elements for stage in stats.stages if stage.name == "map"}
    drawn = {name: own["elements"] for name, own in job.ranks[0].progress().items()}
    assert maps.keys() == drawn.keys()
    assert all(drawn[name] <= maps[name] < 2 * drawn[name] for name in drawn)
    assert [stage.name for stage in stats.stages if not stage.source][-3:] == [
        *("lanes", "from_lanes", "iterator")
    ]
    assert str(stats).count("web:") == 1
    text = build(1, 4).explain()
    assert "rank 1 runs lanes 4 to 7 of 16" in text
    assert text.count("source 'web'") == text.count("pack") == 1
