"""The sampling audit: choose a test on some runs, and certify a bound on others."""

from dpverify.audits.sampling.checkpoints import checkpoint_seed
from dpverify.audits.sampling.compiled import audit_candidates, retest_candidate
from dpverify.audits.sampling.functions import audit_function, retest_function
from dpverify.audits.sampling.pairs import neighbours
from dpverify.audits.sampling.samples import audit_samples

__all__ = [
    "audit_candidates",
    "audit_function",
    "audit_samples",
    "checkpoint_seed",
    "neighbours",
    "retest_candidate",
    "retest_function",
]
