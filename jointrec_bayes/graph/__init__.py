"""The likelihood and priors as a PyMC model."""
