"""Training of the families that have an encoder."""
