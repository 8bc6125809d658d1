"""Blocks, plans and cursors, seeds, workers and states: what every operator is built on."""
