"""Checks for your own pipelines' tests. Each raises `AssertionError`."""

from feedline.testing.compare import assert_same
from feedline.testing.resume import check_not_saveable, check_resume
from feedline.testing.sources import check_source

__all__ = ["assert_same", "check_not_saveable", "check_resume", "check_source"]
