"""The stages of each command, composed over an executor."""
