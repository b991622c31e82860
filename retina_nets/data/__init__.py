"""Decoding of images and labels, the field of view, preprocessing, and the data sets."""
