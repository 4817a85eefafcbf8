"""Limits that the commands' help needs too, so this imports nothing."""

MAX_BEAM = 64
LOW_CONFIDENCE = 0.1
"""A caption under this is a guess."""
