"""Checks for your own pipelines' tests. Each raises `AssertionError`."""

from feedline.testing.compare import assert_same
from feedline.testing.resume import check_not_saveable, check_resume

__all__ = ["assert_same", "check_not_saveable", "check_resume"]
