"""The command line, protocol, settings and files of the `claude` program."""
