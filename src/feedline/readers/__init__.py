"""The sources that read files. Most are composed of operators."""
