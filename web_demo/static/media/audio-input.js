// The Web Audio graph: a microphone or an audio file in; PCM blocks and a delayed recording track out.

import { openDevice } from "./devices.js";
import { createPacketizer } from "./packetizer.js";

const RECORDER_AUDIO_LAG = 50; // ms by which audio reaches a MediaRecorder later than video, as measured

export class AudioInput {
  #context = new AudioContext({ latencyHint: "interactive" });
  #input = new GainNode(this.#context); // Every source connects here.
  #monitor = new DelayNode(this.#context); // plays a file to the speakers, in sync with the video
  #onBlock;
  #muted = false;
  #directTrack = null; // the microphone track that is read directly, bypassing the context

  /** Everything is released when `signal` aborts. */
  constructor(signal) {
    signal.addEventListener("abort", () => this.#context.close());
    this.#monitor.connect(this.#context.destination);
  }

  /** Whether audio flows. Firefox runs no AudioContext on a machine without an output device. */
  get isRunning() {
    return Boolean(this.#directTrack) || this.#context.state === "running";
  }

  set muted(muted) {
    this.#muted = muted;
    this.#input.gain.value = muted ? 0 : 1;
  }

  /** Calls `onBlock` with `{ block, rate, channels }` every 40 ms from now on, in silence too. */
  async capture(onBlock) {
    await this.#context.audioWorklet.addModule(new URL("audio-worklet.js", import.meta.url));
    const atMostStereo = { channelCount: 2, channelCountMode: "clamped-max" };
    const node = new AudioWorkletNode(this.#context, "capture", atMostStereo);
    this.#onBlock = onBlock;
    node.port.onmessage = ({ data }) => this.#directTrack || onBlock(data);
    // The node's output is silent, but a browser may not run a node that is unconnected.
    this.#input.connect(node).connect(this.#context.destination);
    this.#context.resume().catch(() => {}); // Never settles without speakers; rejects on Stop.
  }

  /** Captures the microphone until `signal` aborts. A microphone is never played back. */
  async openMicrophone(id, signal, onLost) {
    // Each of the browser's filters adds delay, and the voice driver has its own noise gate.
    const filters = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
    const stream = await openDevice("microphone", id, { ...filters, latency: 0 }, signal, onLost);
    this.#connect(this.#context.createMediaStreamSource(stream), signal);
    if (window.MediaStreamTrackProcessor) this.#readTrack(stream.getTracks()[0]);
  }

  /** Plays a file once, or until `signal` aborts. The speakers get it `latency` ms after the server. */
  async playFile(file, latency, signal, onEnded) {
    const context = this.#context;
    let buffer;
    try {
      buffer = await context.decodeAudioData(await file.arrayBuffer());
    } catch {
      throw new Error(`${file.name}: this browser finds no sound in it that it can play.`);
    }
    signal.throwIfAborted();
    const source = new AudioBufferSourceNode(context, { buffer });
    source.addEventListener("ended", onEnded, { signal });
    const outputLatency = context.baseLatency + (context.outputLatency ?? 0);
    this.#monitor.delayTime.value = Math.max(0, latency / 1000 - outputLatency);
    source.connect(this.#monitor);
    this.#connect(source, signal);
    source.start();
    signal.addEventListener("abort", () => source.stop());
  }

  /** An audio track for recording, in sync with video that is `latency` ms late, until `signal` aborts. */
  delayedTrack(latency, signal) {
    const delayTime = Math.min(Math.max(latency - RECORDER_AUDIO_LAG, 0), 999) / 1000;
    const delay = new DelayNode(this.#context, { delayTime });
    const { stream } = this.#input.connect(delay).connect(this.#context.createMediaStreamDestination());
    signal.addEventListener("abort", () => this.#input.disconnect(delay));
    return stream.getAudioTracks()[0];
  }

  /**
   * Reads a microphone by MediaStreamTrackProcessor. The AudioContext would add 10 to 40 ms of buffering, and
   * permanently more after any glitch.
   */
  async #readTrack(track) {
    this.#directTrack = track;
    const reader = new MediaStreamTrackProcessor({ track, maxBufferSize: 50 }).readable.getReader();
    let packetize, rate;
    for (let data; (data = (await reader.read()).value); data.close()) {
      if (data.sampleRate !== rate) packetize = createPacketizer((rate = data.sampleRate), this.#onBlock);
      const planes = Array.from({ length: Math.min(data.numberOfChannels, 2) }, (_, planeIndex) => {
        const plane = new Float32Array(data.numberOfFrames);
        if (!this.#muted) data.copyTo(plane, { planeIndex, format: "f32-planar" });
        return plane;
      });
      packetize(...planes);
    }
    if (this.#directTrack === track) this.#directTrack = null;
  }

  #connect(source, signal) {
    source.connect(this.#input);
    signal.addEventListener("abort", () => source.disconnect());
  }
}
