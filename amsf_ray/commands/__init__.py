"""One module a command: the public API, which the command line calls."""
