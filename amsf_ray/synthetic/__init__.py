"""Generated CT series, slides and studies, for the demo and for tests."""
