"""Hypothesis settings for the property tests of this package."""

import os

from hypothesis import settings


def configure_fuzzing(default_examples):
    """Return settings for `default_examples` fixed examples, or FUZZ_EXAMPLES random ones."""
    example_count = int(os.environ.get("FUZZ_EXAMPLES", 0))
    return settings(
        max_examples=example_count or default_examples,
        derandomize=not example_count,
        deadline=None,
        database=None,
    )
