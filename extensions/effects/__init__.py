"""Subject and class effects, heavy tails and missing training values: one normal mixed model."""
