"""Benchmarks beside eager and compiled PyTorch: `pytest benchmarks/ --benchmark-only`."""
