"""The 2 request headers that let any call pass a proxy's idle timeout and its limit on the size of a request."""

import struct

# With this header, the server sends an empty message at each interval until the call ends. The response of a unary
# method is then the last message.
HEARTBEAT_HEADER = "neurond-heartbeat"
HEARTBEAT_INTERVAL_SECONDS = 0.25
# The value is an ID from StageRequest. The server reads the request messages from there, and not from the call.
STAGED_REQUEST_HEADER = "neurond-staged-request"
# Precedes each message of a staged request.
MESSAGE_LENGTH_PREFIX = struct.Struct(">I")
# nginx's default `client_max_body_size`, which applies to the total of a stream, less a margin for framing.
PROXY_REQUEST_BYTES = 2**20 - 2**12
