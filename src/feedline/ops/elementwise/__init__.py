"""Operators that make one output from each input."""
