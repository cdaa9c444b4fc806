"""A PyMC model as batched graphs, and the numerical work that finds its posterior."""
