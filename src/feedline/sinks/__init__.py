"""Writing a pipeline to files: `save`, `write_tfrecords` and `cache(path)`."""
