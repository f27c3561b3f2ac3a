"""Feature attribution and feature importance."""
