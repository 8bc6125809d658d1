"""Protocol buffers' wire format, and TensorProtos."""
