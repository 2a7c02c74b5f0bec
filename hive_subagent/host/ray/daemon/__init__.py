"""The part of the Ray host that runs in the daemon. It makes every decision."""
