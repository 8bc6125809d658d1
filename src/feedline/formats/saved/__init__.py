"""The folders of `Dataset.save`, in TensorFlow's layout. docs/formats.md describes them."""
