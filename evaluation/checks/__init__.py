"""Whether a table meets what the model assumes, and what to try where it does not."""
