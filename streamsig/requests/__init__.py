"""Request translation: what every reader and writer shares, and the steps between them."""
