"""TensorFlow's sorted table files, in which checkpoints keep their indexes."""
