"""Audit differential-privacy claims, and measure what privacy costs in online learning."""
