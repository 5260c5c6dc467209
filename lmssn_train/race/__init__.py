"""The search for a model: starts are raced, the best are grown, and a size is chosen."""
