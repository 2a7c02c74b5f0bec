"""Runs `verify` on a fresh checkout, and detects changes to the check."""
