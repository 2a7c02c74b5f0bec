"""Checks that run in the calling process, with no daemon and no model: `check` and `init`."""
