// The AudioWorklet that captures audio: runs on the audio thread, and posts its input as PCM blocks.

import { createPacketizer } from "./packetizer.js";

class CaptureProcessor extends AudioWorkletProcessor {
  packetize = createPacketizer(sampleRate, (block) => this.port.postMessage(block));

  process([[left = new Float32Array(128), right]]) {
    this.packetize(left, right);
    return true;
  }
}

registerProcessor("capture", CaptureProcessor);
