"""The part of the Ray host that runs on each node, in one actor."""
