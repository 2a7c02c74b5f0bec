"""Launches `claude`, and runs single commands in the sandbox."""
