// The WebRTC transport: messages go both ways on data channels, and the video arrives on a track.

import { fetchJson, fetchJsonWithTimeout } from "../api/http.js";
import { createHiddenVideo } from "../browser/dom.js";
import { preferences, savePreferences } from "../browser/preferences.js";
import { onVideoFrames, sleep } from "../browser/timers.js";
import { VERSION, pack, unpack } from "./protocol.js";

const CONNECT_TIMEOUT = 3000; // ms

// On a machine with no network, Chromium opens no socket for a page's first RTCPeerConnection until a second
// one is created. This dummy is the first.
if (!navigator.onLine && window.RTCPeerConnection) {
  const dummy = new RTCPeerConnection();
  dummy.createDataChannel("unused");
  dummy.setLocalDescription().then(() => setTimeout(() => dummy.close(), 1000));
}

export class WebRtcTransport {
  name = "WebRTC";
  #peer;
  #receiver;
  #controlChannel;
  #mediaChannel;
  #callbacks;
  #signal;
  #alphaUnpacking = null; // an AbortController, while the video has stacked alpha
  #id = null; // the server's id for the call

  /** `callbacks` is as for WebSocketTransport, plus `callbacks.stream(stream)`, which gets the MediaStream to show. */
  constructor(iceServers, callbacks, signal) {
    [this.#callbacks, this.#signal] = [callbacks, signal];
    const peer = (this.#peer = new RTCPeerConnection({ iceServers, bundlePolicy: "max-bundle" }));
    signal.addEventListener("abort", () => peer.close());
    this.#receiver = peer.addTransceiver("video", { direction: "recvonly" }).receiver;
    this.#receiver.jitterBufferTarget = 0; // the smallest jitter buffer, for the lowest latency
    this.#controlChannel = peer.createDataChannel("lipflap");
    this.#mediaChannel = peer.createDataChannel("voice", { maxPacketLifeTime: 200 });
    this.#controlChannel.binaryType = "arraybuffer";
    this.#controlChannel.onmessage = ({ data }) => {
      const message = unpack(data);
      if (message.type === "shape") this.#onShape(message);
      callbacks.message(message);
    };
  }

  /**
   * Resolves to whether the connection opened; to false at once on abort. Throws if the server refuses the
   * call.
   */
  async open(start) {
    const peer = this.#peer;
    const waitUntil = (target, type, done) =>
      new Promise((resolve) => {
        const check = () => done() && resolve(true);
        target.addEventListener(type, check);
        check();
        this.#signal.addEventListener("abort", () => resolve(false));
        sleep(CONNECT_TIMEOUT).then(() => resolve(done()));
      });
    await peer.setLocalDescription();
    if (peer.getConfiguration().iceServers.length) {
      await waitUntil(peer, "icegatheringstatechange", () => peer.iceGatheringState === "complete");
    }
    const offer = {
      ...start,
      type: "start",
      version: VERSION,
      alpha: true,
      sdp: peer.localDescription.sdp,
    };
    // This request is not abortable: without the answer's id, the call could not be hung up.
    const started = await fetchJson("calls", { method: "POST", body: JSON.stringify(offer) });
    this.#id = started.id;
    if (this.#signal.aborted) return false; // A closed connection would never settle the next step.
    await peer.setRemoteDescription({ type: "answer", sdp: started.sdp });
    if (!(await waitUntil(this.#controlChannel, "open", () => this.#controlChannel.readyState === "open")))
      return false;
    this.#controlChannel.onclose = this.#callbacks.close;
    peer.onconnectionstatechange = () => peer.connectionState === "failed" && this.#callbacks.close();
    if (!this.#alphaUnpacking) this.#callbacks.stream(this.#stream());
    this.#callbacks.message(started);
    return true;
  }

  /** Frees the call's capacity now. Without UDP, the server would hold the capacity until a timeout. */
  async hangUp() {
    if (this.#id) await fetchJsonWithTimeout(`calls/${this.#id}`, { method: "DELETE", keepalive: true });
    this.#id = null;
  }

  get bufferedAmount() {
    return this.#controlChannel.bufferedAmount + this.#mediaChannel.bufferedAmount;
  }

  /** Audio and webcam frames are useless when late, so they take the partially reliable channel. */
  send(message, payload) {
    const channel = payload ? this.#mediaChannel : this.#controlChannel;
    if (channel.readyState === "open") channel.send(pack(message, payload));
  }

  async videoTotals() {
    const reports = [...(await this.#receiver.getStats()).values()];
    const video = reports.find(({ type }) => type === "inbound-rtp");
    return { frames: video?.framesDecoded ?? 0, delaySeconds: video?.totalProcessingDelay ?? 0 };
  }

  #stream() {
    return new MediaStream([this.#receiver.track]);
  }

  /** VP8 carries no alpha, so transparent video arrives stacked: colour above, and alpha below it as grey. */
  #onShape({ width, height, stacked }) {
    if (!stacked && !this.#alphaUnpacking) return;
    this.#alphaUnpacking?.abort();
    this.#alphaUnpacking = stacked ? new AbortController() : null;
    if (!stacked) return this.#callbacks.stream(this.#stream());

    const signal = AbortSignal.any([this.#signal, this.#alphaUnpacking.signal]);
    const video = Object.assign(createHiddenVideo(), { srcObject: this.#stream() });
    signal.addEventListener("abort", () => (video.srcObject = null));
    const stackedContext = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
    const canvas = Object.assign(document.createElement("canvas"), { width, height: height / 2 });
    const context = canvas.getContext("2d");
    const unpackAlpha = () => {
      if (video.videoWidth !== width || video.videoHeight !== height) return;
      stackedContext.drawImage(video, 0, 0);
      const pixels = stackedContext.getImageData(0, 0, width, height);
      const [{ data }, half] = [pixels, pixels.data.length / 2];
      // The contrast stretch removes codec noise from fully transparent and fully opaque areas.
      for (let i = 3; i < half; i += 4) data[i] = (data[half + i - 2] - 6) * 1.05;
      context.putImageData(pixels, 0, 0);
    };
    onVideoFrames(video, unpackAlpha, signal);
    video.play().catch(() => {}); // Rejects if the shape changes again.
    this.#callbacks.stream(canvas.captureStream());
  }
}

// A browser where WebRTC failed skips it for a time, so that a call need not wait for the timeout.
// Exponential backoff: one failure costs an hour of WebRTC, and a browser that never connects seldom waits.
const HOUR = 3600000; // ms
const BACKOFF_FACTOR = 4;
const MAX_BACKOFF = 14 * 24 * HOUR;

export function shouldTryWebRtc() {
  if (!preferences.webRtcFailure) return true;
  const { at, count } = preferences.webRtcFailure;
  const age = Date.now() - at;
  return !(age >= 0 && age < Math.min(HOUR * BACKOFF_FACTOR ** (count - 1), MAX_BACKOFF));
}

export function recordWebRtcResult(connected) {
  const count = (preferences.webRtcFailure?.count ?? 0) + 1;
  savePreferences({ webRtcFailure: connected ? null : { at: Date.now(), count } });
}
