"""Operators that split a dataset between processes."""
