"""The folders that TensorFlow Datasets prepares, RLDS among them."""
