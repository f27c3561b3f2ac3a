"""Connections and streams to the servers."""
