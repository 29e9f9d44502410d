"""Models with effects, heavy tails or missing values."""
