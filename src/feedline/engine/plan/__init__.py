"""Nodes: what each declares about itself, and what follows for a tree of them."""
