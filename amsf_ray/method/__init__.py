"""mRMR, the ELM and its calibration, in NumPy and scikit-learn."""
