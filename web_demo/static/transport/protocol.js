// Message framing: JSON alone as text, or JSON with a payload as binary. See docs/protocol.md.

export const VERSION = 1;
export const FPS = 25;

export function pack(message, payload) {
  const json = JSON.stringify(message);
  if (!payload) return json;
  const header = new TextEncoder().encode(json);
  const bytes = new Uint8Array(4 + header.length + payload.byteLength);
  new DataView(bytes.buffer).setUint32(0, header.length, true);
  bytes.set(header, 4);
  bytes.set(new Uint8Array(payload), 4 + header.length);
  return bytes;
}

/** The message, with any `payload` as a field. */
export function unpack(data) {
  if (typeof data === "string") return JSON.parse(data);
  const length = new DataView(data).getUint32(0, true);
  const message = JSON.parse(new TextDecoder().decode(new Uint8Array(data, 4, length)));
  return { ...message, payload: new Uint8Array(data, 4 + length) };
}
