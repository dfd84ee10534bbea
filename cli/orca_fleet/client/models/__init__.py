"""What the client returns. `--json` prints these same fields. Nothing here imports protobuf."""
