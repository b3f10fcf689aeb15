// A call's frame rate, its voice-to-video latency, and the overlay's delay.

const ALGORITHMIC_DELAY = 80; // ms: one audio block, and one more of look-ahead
const DISPLAY_DELAY = 24; // ms from a decoded frame to the screen
const COMPOSITING_DELAY = 17; // ms from the overlay's canvas to OBS: half a frame at 30 fps, on average
const SMOOTHING = 0.3; // the newest report's weight in the moving average
const MEDIAN_WINDOW = 5; // reports; a running median drops the slow seconds at an overlay's start

export class CallStats {
  /** Estimated ms from audio entering the page to its frame's display: an exponential moving average. */
  latency = 120;
  roundTrip = 0; // ms
  #overlayDelays = []; // the last few reports
  #previous = null; // the transport's totals at the last report, and their time

  /** A new transport counts from zero. */
  restart() {
    this.#previous = { frames: 0, delaySeconds: 0, time: performance.now() };
  }

  /** The statistics since the last report, from the server's `stats` and the transport's `videoTotals()`. */
  update({ delayMs, overlayDelayMs }, videoTotals) {
    const [previous, now] = [this.#previous, { ...videoTotals, time: performance.now() }];
    this.#previous = now;
    const frames = now.frames - previous.frames;
    if (frames) {
      const clientDelay = (1000 * (now.delaySeconds - previous.delaySeconds)) / frames;
      const latency = ALGORITHMIC_DELAY + this.roundTrip + delayMs + clientDelay + DISPLAY_DELAY;
      this.latency += SMOOTHING * (latency - this.latency);
    }
    const fps = (1000 * frames) / (now.time - previous.time);
    return { fps, latency: this.latency, overlayDelayMs: this.#medianOverlayDelay(overlayDelayMs) };
  }

  /** The server's delay includes the uplink time of the overlay's `shown`, which stands in for the audio's. */
  #medianOverlayDelay(newest) {
    this.#overlayDelays = newest ? [...this.#overlayDelays, newest + COMPOSITING_DELAY].slice(-MEDIAN_WINDOW) : [];
    const sorted = [...this.#overlayDelays].sort((a, b) => a - b);
    return sorted[(sorted.length - 1) >> 1] ?? null;
  }
}
