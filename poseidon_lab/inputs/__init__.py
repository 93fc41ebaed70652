"""What a kernel is called with: distributions, data, and the points drawn from them."""
