"""The HTTP and WebSocket endpoints of docs/protocol.md, one module per resource."""
