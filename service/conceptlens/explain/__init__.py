"""One module for each explanation: its numbers, its result and its sheet."""
