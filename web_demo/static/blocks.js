// Cutting sound into int16 blocks of one video frame each. The server can do nothing with part of
// a block, so smaller packets would not be sooner.

const FPS = 25;
const HEARD = 16000; // The server needs no higher rate, and a smaller block is fewer packets to lose.
const LOBES = 16;

/**
 * Returns a function that takes one or two channels at `inputRate`, and calls
 * `onBlock({ block, rate, channels })`. Two go as one until they differ, and then the server mixes
 * them: their mean would halve a voice that is on one side, and cancel one that is out of phase.
 */
export function blockCutter(inputRate, onBlock) {
  let step = Math.max(Math.floor(inputRate / HEARD), 1);
  while (step > 1 && inputRate % (step * FPS)) step--;
  const rate = inputRate / step;
  const sides = [thinner(step), thinner(step)];
  const pairs = new Int16Array(2 * Math.round(rate / FPS));
  let [filled, channels] = [0, 1];

  return (left, right = left) => {
    const [lefts, rights] = [sides[0](left), sides[1](right)];
    for (let at = 0; at < lefts.length; at++) {
      pairs[filled++] = lefts[at];
      pairs[filled++] = rights[at];
      if (lefts[at] !== rights[at]) channels = 2;
      if (filled < pairs.length) continue;
      onBlock({ block: pairs.filter((_, place) => place % 2 < channels), rate, channels });
      filled = 0;
    }
  };
}

/** Returns a function that takes a stream's next floats, and gives one in `step` of them as int16. */
function thinner(step) {
  // A windowed sinc.
  const reach = step > 1 ? LOBES * step : 0;
  const taps = Float32Array.from({ length: 2 * reach + 1 }, (_, tap) => {
    const angle = (Math.PI * (tap - reach)) / step;
    return (angle ? (Math.sin(angle) / angle) * Math.cos(angle / (2 * LOBES)) ** 2 : 1) / step;
  });
  const recent = new Float32Array(2 * taps.length); // the last samples twice over, so that none wraps
  let count = 0;

  return (samples) => {
    const kept = [];
    for (const sample of samples) {
      const at = count++ % taps.length;
      recent[at] = recent[at + taps.length] = sample;
      if (count % step) continue;
      let sum = 0;
      for (let tap = 0; tap < taps.length; tap++) sum += taps[tap] * recent[at + 1 + tap];
      kept.push(Math.trunc(Math.max(-1, Math.min(1, sum)) * 32767));
    }
    return kept;
  };
}
