"""The training loop, its schedules and the worker that runs it."""
