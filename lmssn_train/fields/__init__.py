"""Models of sequences of 2-D fields: convolutions around a subspace encoder."""
