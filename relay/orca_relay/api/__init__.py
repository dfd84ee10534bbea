"""The relay's gRPC services. They only translate."""
