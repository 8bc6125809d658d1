"""The sources that are written against `feedline.extend`."""
