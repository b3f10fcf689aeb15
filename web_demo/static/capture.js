// Runs on the audio thread, and posts the voice as int16 blocks of one video frame each.
// The server can do nothing with part of a block, so smaller packets would not be sooner.

const FPS = 25;

class Capture extends AudioWorkletProcessor {
  block = new Int16Array(Math.round(sampleRate / FPS));
  filled = 0;

  process([[samples = new Float32Array(128)]]) {
    for (const sample of samples) {
      this.block[this.filled++] = Math.max(-1, Math.min(1, sample)) * 32767;
      if (this.filled === this.block.length) {
        this.port.postMessage(this.block);
        this.filled = 0;
      }
    }
    return true;
  }
}

registerProcessor("capture", Capture);
