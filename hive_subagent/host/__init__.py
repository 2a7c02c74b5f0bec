"""The machines on which subagents run. All access to one goes through `interface.Host`."""
