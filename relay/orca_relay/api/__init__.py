"""The relay's gRPC services. A servicer only translates: the work is done in the folders below."""
