"""Listing the tensors of each checkpoint format: TensorFlow's V1 and V2, and safetensors."""
