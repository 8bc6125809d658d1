"""The cursor protocol, its base classes, and how reads are sized and timed."""
