"""How a call's messages and frames reach its client: by WebRTC or by WebSocket."""
