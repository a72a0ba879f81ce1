"""Search spaces, budgets, scores and trial selection of a tuning campaign, without Ray."""
