"""Threads: the pools that run all background work, and how many cores there are for them."""
