"""The folders of `Dataset.save`, in TensorFlow's layout. docs/saving.md describes them."""
