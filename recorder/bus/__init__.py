"""Message types, wire format, sockets and clock mapping."""
