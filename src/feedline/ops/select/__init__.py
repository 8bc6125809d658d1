"""Operators that drop or reorder elements."""
