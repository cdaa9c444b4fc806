"""Read results, and say how far to trust them."""
