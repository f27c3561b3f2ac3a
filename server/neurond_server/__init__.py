"""The neurond server."""
