"""Plots of results and diagnostics, built on arviz-plots."""
