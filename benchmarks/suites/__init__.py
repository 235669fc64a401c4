"""The benchmarks that asv tracks from commit to commit."""
