"""Who issued a signature, how a client carries it, and where it may go."""
