"""Present learners to the audits: as pairs, as scores to count, and as programs to align."""
