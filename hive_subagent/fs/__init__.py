"""File utilities."""
