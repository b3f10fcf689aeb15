// The webcam, as small JPEGs. None is made until the last has left, so lag cannot build up.

import { openDevice } from "./devices.js";

const LONGER_SIDE = 480; // pixels; the tracker looks at a face at 192
const MAX_BYTES = 65536; // the largest message that the server's data channel takes

export class Camera {
  #video = Object.assign(document.createElement("video"), { muted: true, playsInline: true });
  #signal;

  /** Everything is released when `signal` aborts. */
  constructor(signal) {
    this.#signal = signal;
  }

  async open(onLost) {
    const video = { width: 640, height: 480, facingMode: "user" };
    this.#video.srcObject = await openDevice({ video }, "webcam", "your voice", this.#signal, onLost);
    await this.#video.play();
  }

  /** Sends pictures from now on. `onFace` is told whether the server sees a face, when that changes. */
  sendTo(channel, onFace) {
    const shutter = new Worker(new URL("shutter.js", import.meta.url));
    this.#signal.addEventListener("abort", () => shutter.terminate());
    channel.onmessage = ({ data }) => onFace(data === "seen");
    shutter.onmessage = async ({ data: jpeg }) => {
      const open = channel.readyState === "open";
      if (jpeg) return open && jpeg.byteLength <= MAX_BYTES && channel.send(jpeg);
      const picture = open && !channel.bufferedAmount ? await this.#picture() : null;
      shutter.postMessage(picture, picture ? [picture] : []);
    };
  }

  /** Null if the webcam has none at the moment. */
  #picture() {
    const { videoWidth: width, videoHeight: height } = this.#video;
    const scale = Math.min(1, LONGER_SIDE / Math.max(width, height));
    const size = { resizeWidth: Math.round(width * scale), resizeHeight: Math.round(height * scale) };
    return createImageBitmap(this.#video, size).catch(() => null);
  }
}
