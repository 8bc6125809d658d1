"""Blocks of elements, and the columns that store them."""
