// The WebSocket transport, which draws the frames on a canvas. The overlay uses it, and so does the studio
// where WebRTC fails.

import { VERSION, pack, unpack } from "./protocol.js";

export class WebSocketTransport {
  name = "WebSocket";
  #socket;
  #canvas;
  #signal;
  #drawQueue = Promise.resolve();
  #framesDrawn = 0;
  #delaySeconds = 0;

  /** Calls `callbacks.message(message)` and `callbacks.close()`. The socket closes when `signal` aborts. */
  constructor(path, start, canvas, callbacks, signal, protocols = []) {
    const url = new URL(path, document.baseURI).href.replace(/^http/, "ws");
    [this.#canvas, this.#signal] = [canvas, signal];
    this.#socket = Object.assign(new WebSocket(url, protocols), { binaryType: "arraybuffer" });
    const listen = (type, listener) => this.#socket.addEventListener(type, listener, { signal });
    listen("open", () => this.send({ ...start, type: "start", version: VERSION, window: 3, sound: false }));
    listen("close", () => callbacks.close());
    listen("message", ({ data }) => {
      const message = unpack(data);
      if (message.type === "frame") this.#drawFrame(message);
      callbacks.message(message);
    });
    signal.addEventListener("abort", () => this.#socket.close());
  }

  /** Bytes that wait to be sent. */
  get bufferedAmount() {
    return this.#socket.bufferedAmount;
  }

  send(message, payload) {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(pack(message, payload));
  }

  /** The frames drawn so far, and the seconds that they spent between arrival and drawing. */
  async videoTotals() {
    return { frames: this.#framesDrawn, delaySeconds: this.#delaySeconds };
  }

  /**
   * Frames are decoded concurrently and drawn in order. Each is acknowledged, for the server's flow control.
   */
  #drawFrame({ index, width, height, audioBytes, pictureBytes, alphaBytes, payload }) {
    const arrived = performance.now();
    const decode = (offset, length) => createImageBitmap(new Blob([payload.subarray(offset, offset + length)]));
    const parts = [decode(audioBytes, pictureBytes)];
    if (alphaBytes) parts.push(decode(audioBytes + pictureBytes, alphaBytes));
    const draw = ([[colour, alpha]]) => {
      if (this.#signal.aborted) return;
      const canvas = this.#canvas;
      if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
      const context = canvas.getContext("2d");
      for (const [part, operation] of [
        [colour, "copy"],
        [alpha, "destination-in"],
      ]) {
        if (!part) continue;
        context.globalCompositeOperation = operation;
        context.drawImage(part, 0, 0);
        part.close();
      }
      this.#framesDrawn++;
      this.#delaySeconds += (performance.now() - arrived) / 1000;
    };
    this.#drawQueue = Promise.all([Promise.all(parts), this.#drawQueue])
      .then(draw)
      .catch(console.warn)
      .then(() => this.send({ type: "shown", index }));
  }
}
