// The microphone or a sound file, as blocks of PCM.

import { openDevice } from "./devices.js";

const PICTURE_LAG = 0.12; // seconds from a sound to its picture; a file is heard this much later

export class Voice {
  #context = new AudioContext({ latencyHint: "interactive" });
  #signal;
  #source;

  /** Everything is released when `signal` aborts. */
  constructor(signal) {
    this.#signal = signal;
    signal.addEventListener("abort", () => this.#context.close());
  }

  get sampleRate() {
    return this.#context.sampleRate;
  }

  async useMicrophone(onLost) {
    // Each of the browser's filters adds delay, and the driver has its own gate for noise.
    const filters = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
    const audio = { ...filters, latency: 0 };
    const stream = await openDevice({ audio }, "microphone", "a sound file", this.#signal, onLost);
    this.#source = this.#context.createMediaStreamSource(stream);
  }

  async useFile(file, onEnded) {
    let buffer;
    try {
      buffer = await this.#context.decodeAudioData(await file.arrayBuffer());
    } catch {
      throw new Error(`${file.name}: this browser finds no sound in it that it can play.`);
    }
    this.#source = new AudioBufferSourceNode(this.#context, { buffer });
    this.#source.onended = onEnded;
  }

  /** Calls `onBlock` with an Int16Array every 40 ms from now on, in silence too. */
  async capture(onBlock) {
    await this.#context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
    const mono = { channelCount: 1, channelCountMode: "explicit" };
    const node = new AudioWorkletNode(this.#context, "capture", mono);
    node.port.onmessage = ({ data }) => onBlock(data);
    // The node's output is silent, but a browser may not run a node that leads nowhere.
    this.#source.connect(node).connect(this.#context.destination);
    await this.#context.resume();
  }

  /** Starts a sound file. A microphone is running already, and is never played back. */
  play() {
    if (!(this.#source instanceof AudioBufferSourceNode)) return;
    const context = this.#context;
    const delayTime = Math.max(0, PICTURE_LAG - context.baseLatency - (context.outputLatency ?? 0));
    this.#source.connect(new DelayNode(context, { delayTime })).connect(context.destination);
    this.#source.start();
  }
}
