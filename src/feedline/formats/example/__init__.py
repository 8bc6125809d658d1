"""Examples and SequenceExamples: describing, parsing and serializing their features."""
