"""NUTS within charts, and Metropolis jumps between them."""
