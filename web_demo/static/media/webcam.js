// The webcam, sent as small JPEGs. No frame is grabbed until the last is sent, so latency cannot build up.

import { createHiddenVideo } from "../browser/dom.js";
import { sleep } from "../browser/timers.js";
import { openDevice } from "./devices.js";

const LONGER_SIDE = 480; // pixels; the face tracker's input is 192
const MAX_BYTES = 64000; // what fits in one message on a data channel
const RETRY_DELAY = 1000; // ms

export class Webcam {
  video = createHiddenVideo();
  #signal;

  /** Everything is released when `signal` aborts. */
  constructor(signal) {
    this.#signal = signal;
  }

  async open(id, onLost, size = { width: 640, height: 480 }) {
    this.video.srcObject = await openDevice("webcam", id, { ...size, facingMode: "user" }, this.#signal, onLost);
    await this.video.play();
  }

  /** Sends frames to `call` from now on. Their `source` id lets the neutral pose outlast a reconnection. */
  sendTo(call, source = crypto.randomUUID()) {
    const encoder = new Worker(new URL("jpeg-worker.js", import.meta.url));
    this.#signal.addEventListener("abort", () => encoder.terminate());
    // The worker's script cannot be loaded while the server is away.
    encoder.onerror = async () => {
      encoder.terminate();
      await sleep(RETRY_DELAY);
      if (!this.#signal.aborted) this.sendTo(call, source);
    };
    encoder.onmessage = async ({ data: jpeg }) => {
      if (jpeg) return jpeg.byteLength <= MAX_BYTES && call.send({ type: "camera", source }, jpeg);
      const frame = call.isSendBufferEmpty ? await this.#grabFrame() : null;
      encoder.postMessage(frame, frame ? [frame] : []);
    };
  }

  /** Resolves to an ImageBitmap, or to null if the webcam has no frame yet. */
  #grabFrame() {
    const { videoWidth: width, videoHeight: height } = this.video;
    const scale = Math.min(1, LONGER_SIDE / Math.max(width, height));
    const size = {
      resizeWidth: Math.round(width * scale),
      resizeHeight: Math.round(height * scale),
    };
    return createImageBitmap(this.video, size).catch(() => null);
  }
}
