"""Running a plan: an iteration, and the parts that operators' cursors are built from."""
