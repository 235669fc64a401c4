"""Measurements, each run as `python -m benchmarks.NAME`. `suites` holds those that asv tracks."""
