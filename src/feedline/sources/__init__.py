"""The sources that need no files: arrays, numbers, generators and other iterators."""
