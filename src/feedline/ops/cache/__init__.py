"""`cache`, and its store in memory."""
