"""Writing and merging checkpoints."""
