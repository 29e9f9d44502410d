"""The variants that `AutoClassifier` weighs, and their mixture."""
