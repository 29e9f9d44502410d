"""What users fit, save and predict with: options in, a method chosen, a model out."""
