"""Adapters for chat platforms. Each needs the install extra of its name."""
