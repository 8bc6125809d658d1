"""Encoded images as arrays, and arrays as encoded images."""

# Older pickles name the function by this module.
from feedline.formats.images.decode import decode_image as decode_image
