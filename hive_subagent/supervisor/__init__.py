"""The operations, the run queue, and one worker per live subagent. Only it writes records."""
