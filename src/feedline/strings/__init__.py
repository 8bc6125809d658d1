"""Ids for string features, equal to TensorFlow's: steps for `map_fields`, and functions."""

from feedline import _moved
from feedline.strings.crosses import cross_hashed
from feedline.strings.steps import HashBucket, Vocabulary, to_hash_bucket_fast

__all__ = ["HashBucket", "Vocabulary", "cross_hashed", "to_hash_bucket_fast"]

_moved.publish(__name__, __all__)
