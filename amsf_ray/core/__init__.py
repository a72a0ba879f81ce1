"""Errors, storage, locking, progress and other infrastructure with no knowledge of the method."""
