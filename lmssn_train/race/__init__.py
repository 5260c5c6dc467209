"""The identification of an LMSSN: starts are raced, the best are grown, and a size is chosen."""
