"""An identified model: its signals, its trained region and its file."""
