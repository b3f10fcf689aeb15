// Runs on the audio thread, and posts its input as blocks.

import { blockCutter } from "./blocks.js";

class Capture extends AudioWorkletProcessor {
  cut = blockCutter(sampleRate, (block) => this.port.postMessage(block));

  process([[left = new Float32Array(128), right]]) {
    this.cut(left, right);
    return true;
  }
}

registerProcessor("capture", Capture);
