"""The state machine: options, records, events and transitions. It uses no I/O and no clock."""
