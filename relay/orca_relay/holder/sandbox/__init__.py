"""The processes around a sandboxed command: bubblewrap, the init inside it, and the proxy outside."""
