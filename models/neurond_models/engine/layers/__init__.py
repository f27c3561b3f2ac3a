"""One module per layer family."""
