"""The HTTP port: an ASGI application over the same router as the gRPC server.

`adapter` checks a request's headers, finds its endpoint, and dispatches it. Each protocol is a subclass of
`call.HttpCall`, which converts between its bodies and the messages of an RPC.
"""
