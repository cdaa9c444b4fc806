"""Engines that call a user's predictor, and so run outside PyTensor."""
