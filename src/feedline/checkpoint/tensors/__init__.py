"""Stored tensors and their slices, whichever format holds them."""
