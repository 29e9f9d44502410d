"""What is assumed: kernels, priors, the closed form, the PyMC graphs and the simulator."""
