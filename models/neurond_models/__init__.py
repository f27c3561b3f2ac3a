"""Training and inference. This package does not depend on gRPC or on where versions are stored."""
