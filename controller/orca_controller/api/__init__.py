"""The controller's gRPC services. They only translate."""
