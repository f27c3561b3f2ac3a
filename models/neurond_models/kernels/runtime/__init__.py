"""What ops need in order to run: padded buffers, the loops that execute calls, and threads."""
