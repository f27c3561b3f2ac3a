"""Conversion between Python objects and protobuf messages. The server imports this package too."""
