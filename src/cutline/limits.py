"""Limits that the commands' help needs too, so this imports nothing."""

MAX_BEAM = 64
