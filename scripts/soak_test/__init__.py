"""The soak test: seeded random calls and kills on the real `claude`."""
