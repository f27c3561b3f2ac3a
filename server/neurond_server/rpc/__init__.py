"""The API of a server.

A call passes through a transport adapter (`grpc_adapter`), then the `router`, and then its handler (`handlers`,
`open_inference` or `health`). Only the adapter depends on the transport.
"""
