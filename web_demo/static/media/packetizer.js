// Packetizes audio into int16 PCM blocks of one video frame (40 ms) each. The server can do nothing with part
// of a block, so smaller packets would not lower the latency.

import { FPS } from "../transport/protocol.js";

const MIN_RATE = 16000; // Hz. The server needs no more, and a smaller block spans fewer UDP packets.
const SINC_LOBES = 16;

/**
 * Returns a function that takes one or two channels at `inputRate`, and calls `onBlock({ block, rate,
 * channels })`. Stereo is sent as mono until its channels differ, and from then on the server downmixes: a
 * plain mean would halve a voice on one channel, and cancel a voice that is out of phase.
 */
export function createPacketizer(inputRate, onBlock) {
  // The largest decimation factor that keeps MIN_RATE and a whole number of samples in a block.
  let factor = Math.max(Math.floor(inputRate / MIN_RATE), 1);
  while (factor > 1 && inputRate % (factor * FPS)) factor--;
  const rate = inputRate / factor;
  const decimators = [createDecimator(factor), createDecimator(factor)];
  const interleaved = new Int16Array(2 * Math.round(rate / FPS));
  let [filled, channels] = [0, 1];

  return (left, right = left) => {
    const [lefts, rights] = [decimators[0](left), decimators[1](right)];
    for (let i = 0; i < lefts.length; i++) {
      interleaved[filled++] = lefts[i];
      interleaved[filled++] = rights[i];
      if (lefts[i] !== rights[i]) channels = 2;
      if (filled < interleaved.length) continue;
      onBlock({ block: interleaved.filter((_, index) => index % 2 < channels), rate, channels });
      filled = 0;
    }
  };
}

/** A streaming FIR decimator: takes float samples, and returns every `factor`th as int16. */
function createDecimator(factor) {
  // The anti-aliasing low-pass filter: a Hann-windowed sinc.
  const halfLength = factor > 1 ? SINC_LOBES * factor : 0;
  const taps = Float32Array.from({ length: 2 * halfLength + 1 }, (_, tap) => {
    const angle = (Math.PI * (tap - halfLength)) / factor;
    return (angle ? (Math.sin(angle) / angle) * Math.cos(angle / (2 * SINC_LOBES)) ** 2 : 1) / factor;
  });
  const history = new Float32Array(2 * taps.length); // a ring buffer stored twice, so that no read wraps
  let count = 0;

  return (samples) => {
    const output = [];
    for (const sample of samples) {
      const i = count++ % taps.length;
      history[i] = history[i + taps.length] = sample;
      if (count % factor) continue;
      let sum = 0;
      for (let tap = 0; tap < taps.length; tap++) sum += taps[tap] * history[i + 1 + tap];
      output.push(Math.trunc(Math.max(-1, Math.min(1, sum)) * 32767));
    }
    return output;
  };
}
