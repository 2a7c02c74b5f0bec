"""Benchmarks. Run them from the repository root."""
