"""The result files of a comparison."""
