"""Recursive copula updates (Fong, Holmes and Walker 2023, arXiv:2103.15671)."""
