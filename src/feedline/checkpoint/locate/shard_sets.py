"""Checkpoints of several files that each stand alone, and are joined only by their names."""

from collections.abc import Sequence

from feedline.io.shard_set import ShardSet
from feedline.io.storage import Storage

ANY_SHARD = "-?????-of-?????"


def set_of(path: str) -> str:
    """A glob of the file and the other shards of its set."""
    sets = _sets_of([path])
    return f"{sets[0].prefix}-?????-of-{sets[0].size:05}{sets[0].suffix}" if sets else path


def other_shards(paths: Sequence[str], storage: Storage) -> tuple[list[str], list[str]]:
    """Returns the other shards that the paths' names imply: the existing, and the missing."""
    # V1 always counts from 0.
    found = [each.others(paths, storage, bool(each.suffix)) for each in _sets_of(paths)]
    there, missing = ([path for pair in found for path in pair[side]] for side in (0, 1))
    return there, missing


def _sets_of(paths: Sequence[str]) -> list[ShardSet]:
    sets = ShardSet.all_of(paths)
    return [each for each in sets if each.is_standard and each.suffix in ("", ".safetensors")]
