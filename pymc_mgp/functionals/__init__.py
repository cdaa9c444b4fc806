"""Functionals: what is read off each completed population."""
