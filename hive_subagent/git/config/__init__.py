"""The configuration of the daemon's git: an allowlisted copy of the user's.

snapshot    reads the user's configuration, and caches it until one of its files changes
allowlist   selects the entries that cannot make git run a subagent's code
programs    decides whether a command is an installed program with known arguments
overlay     makes git read the selected entries in place of the repository's config file
"""
