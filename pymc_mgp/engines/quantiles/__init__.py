"""Martingale posteriors for the quantile function (Fong and Yiu 2025, arXiv:2406.03358)."""
