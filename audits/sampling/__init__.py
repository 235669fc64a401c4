"""The sampling audit: choose a test on some runs, and certify a bound on others."""

from dpverify.audits.sampling.checkpoints import checkpoint_seed
from dpverify.audits.sampling.compiled import audit_candidates, retest_candidate

__all__ = ["audit_candidates", "checkpoint_seed", "retest_candidate"]
