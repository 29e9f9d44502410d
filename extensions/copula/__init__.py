"""Labels given features: calibrated scores for each target, tied by a Gaussian copula."""
