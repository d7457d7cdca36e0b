"""Measurements: the dataset, its inputs between samples, its noise, and smoothing."""
