"""Measurements of speed and recovery. Run each as `python -m benchmarks.NAME`."""
