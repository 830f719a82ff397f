"""What every decoder and encoder is built from."""
