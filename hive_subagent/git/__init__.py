"""Git plumbing that does not depend on subagents."""
