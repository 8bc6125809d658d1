"""Pipelines as data: for `to_variant`, pickles, iterator files and the digests of caches."""
