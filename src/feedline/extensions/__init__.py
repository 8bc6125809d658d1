"""The formats that are built on `feedline.extend`, and import nothing private."""
