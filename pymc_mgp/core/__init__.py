"""The engine contract, the loop, back ends and output. Nothing here reads a PyMC model."""
