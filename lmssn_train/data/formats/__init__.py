"""One module for each kind of file, and what they share. Each gives a `Source`."""
