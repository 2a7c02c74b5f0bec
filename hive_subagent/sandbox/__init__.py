"""Builds a subagent's sandbox policy and the environment of its commands."""
