"""Image steps for `Dataset.map_fields`, and `tf.image`'s resizing functions.

An image is an array of height x width x channels, with any leading axes.
"""

from feedline import _moved
from feedline.image.resizing import crop_and_resize, resize, resize_with_pad
from feedline.image.steps import (
    CenterCrop,
    ColorJitter,
    Decode,
    Normalize,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
)

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Decode",
    "Normalize",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
    "crop_and_resize",
    "resize",
    "resize_with_pad",
]

_moved.publish(__name__, __all__)
