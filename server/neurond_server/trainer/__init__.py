"""The trainer process, which runs one training task at a time."""
