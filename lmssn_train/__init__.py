"""Records and readers, model families, identification and the model file."""
