"""Measures the memory that one statement takes."""

import sys

import pytest
from common import run_python

GROWTH = """
    import sys, feedline as fl, numpy as np
    def peak():
        return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024
    path, before, outcome = sys.argv[1], peak(), None
    try:
        {}
    except fl.FeedlineError as error:
        outcome = error
    print(peak() - before, outcome)
"""


def growth_of(statement, path=""):
    """By how many MiB a statement raises a new process's peak, and what it raised."""
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    growth, outcome = run_python(GROWTH.format(statement), path).split(" ", 1)
    return int(growth), outcome
