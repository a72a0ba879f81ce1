"""The command line: each command parses arguments, calls the Python API and prints results."""
