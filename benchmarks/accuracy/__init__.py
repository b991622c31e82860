"""Accuracy on the public data sets: `python -m benchmarks.accuracy --help`."""
