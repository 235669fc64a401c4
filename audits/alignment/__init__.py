"""Audit by aligning the noise: the exact cost of a pair."""

from dpverify.audits.alignment.functions import align_function
from dpverify.audits.alignment.programs import align_programs

__all__ = ["align_function", "align_programs"]
