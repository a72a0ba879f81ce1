"""Ray Data, Train, Tune, Serve and Jobs. No other package imports Ray."""
