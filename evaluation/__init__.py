"""How good a model is: scores, baselines, comparison, checks and simulation studies."""
