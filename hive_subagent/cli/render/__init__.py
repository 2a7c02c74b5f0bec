"""Rendering of API responses for a terminal."""
