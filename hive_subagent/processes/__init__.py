"""Child processes: each is tagged, registered, and terminated with all of its descendants."""
