"""The result files of one model."""
