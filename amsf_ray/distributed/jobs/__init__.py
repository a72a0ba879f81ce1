"""The Ray Jobs client, and the package that it uploads."""
