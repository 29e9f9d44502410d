"""From a cohort to posterior draws, configuration probabilities and decisions."""
