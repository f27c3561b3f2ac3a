"""The handlers of `ModelService`. They take and return protobuf messages, and do not depend on the transport."""

from neurond.v1 import service_pb2

MODEL_SERVICE = service_pb2.DESCRIPTOR.services_by_name["ModelService"]
