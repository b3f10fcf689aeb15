// The studio's call to its stage: WebRTC with a WebSocket fallback, a stall watchdog and reconnection.

import { promptForToken } from "../api/auth.js";
import { UNREACHABLE, fetchHealth, fetchJsonWithTimeout } from "../api/http.js";
import { repeatEvery, sleep } from "../browser/timers.js";
import { CallStats } from "./stats.js";
import { WebRtcTransport, recordWebRtcResult, shouldTryWebRtc } from "./webrtc.js";
import { WebSocketTransport } from "./websocket.js";

const START_FIELDS = { stage: true };
const MAX_BUFFERED = 65536; // bytes; beyond this, audio is dropped so that latency cannot build up
const NEARLY_EMPTY = 4096; // bytes
const WATCHDOG_INTERVAL = 500; // ms
const STALL_TICKS = 4; // ticks without a message; `stats` comes each second
const DROP_TIMEOUT = 6000; // ms of a stall, after which the call counts as dropped
const RETRY_DELAYS = [250, 500, 1000, 2000]; // ms; the last is repeated

export class Call {
  #stats = new CallStats();
  #transport = null;
  #webRtc = null; // the last WebRtcTransport, whose call the server may still hold
  #usesWebSocket = !shouldTryWebRtc();
  #webRtcTimedOut = false; // recorded as a failure only once a WebSocket has reached the server
  #failures = 0; // consecutive, for the backoff
  #callbacks;
  #signal;

  /**
   * `callbacks` has `stream(stream)`, `live()`, `stalled()`, `dropped(reason)`, `stats(stats)` and
   * `message(message)`. The call ends when `signal` aborts.
   */
  constructor(callbacks, signal) {
    [this.#callbacks, this.#signal] = [callbacks, signal];
  }

  get latency() {
    return this.#stats.latency;
  }

  /** Whether the call is connected, with next to nothing waiting to be sent. */
  get isSendBufferEmpty() {
    return this.#transport !== null && this.#transport.bufferedAmount < NEARLY_EMPTY;
  }

  send(message, payload) {
    if (this.#transport && this.#transport.bufferedAmount < MAX_BUFFERED) this.#transport.send(message, payload);
  }

  async waitForServer() {
    while (!(await fetchHealth()) && !this.#signal.aborted) await this.#backOff();
    this.#signal.throwIfAborted();
  }

  /** Connects, and reconnects after each drop, until the signal aborts. */
  async run() {
    while (!this.#signal.aborted) {
      const attempt = new AbortController();
      const signal = AbortSignal.any([attempt.signal, this.#signal]);
      const reason = await this.#connect(signal).catch((error) => error);
      attempt.abort();
      this.#transport = null;
      if (this.#signal.aborted) break;
      if (!reason) continue;
      this.#callbacks.dropped(reason.message);
      if (reason.status === 401) await promptForToken();
      else await this.#backOff();
    }
    await this.#webRtc?.hangUp().catch(console.warn);
  }

  #backOff() {
    return sleep(RETRY_DELAYS[Math.min(this.#failures++, RETRY_DELAYS.length - 1)]);
  }

  /** Resolves when the connection ends: to the Error that ended it, or to nothing for an immediate fallback. */
  async #connect(signal) {
    await this.#webRtc?.hangUp();
    const { iceServers } = await fetchJsonWithTimeout("config");
    signal.throwIfAborted();
    const { promise: ended, resolve: end } = Promise.withResolvers();
    signal.addEventListener("abort", () => end());
    let transport;
    let [quietTicks, stalledAt] = [0, null];
    this.#stats.restart();
    const messageHandlers = {
      started: () => {
        [this.#transport, this.#failures] = [transport, 0];
        if (transport === this.#webRtc || this.#webRtcTimedOut) recordWebRtcResult(transport === this.#webRtc);
        this.#webRtcTimedOut = false;
        this.#callbacks.live();
      },
      error: ({ fatal, message }) => fatal && end(new Error(message)),
      pong: ({ id }) => (this.#stats.roundTrip = performance.now() - Number(id)),
      stats: async (stats) => {
        transport.send({ type: "ping", id: String(performance.now()) });
        const videoTotals = await transport.videoTotals();
        if (!signal.aborted)
          this.#callbacks.stats({ transport: transport.name, ...this.#stats.update(stats, videoTotals) });
      },
    };
    const callbacks = {
      stream: this.#callbacks.stream,
      close: async () => end(new Error(closeReason(await fetchHealth(), Boolean(this.#transport)))),
      message: (message) => {
        if (signal.aborted) return;
        if (stalledAt !== null && this.#transport) this.#callbacks.live();
        [quietTicks, stalledAt] = [0, null];
        messageHandlers[message.type]?.(message);
        this.#callbacks.message(message);
      },
    };
    const watchdog = async () => {
      if (++quietTicks < STALL_TICKS) return;
      stalledAt ??= performance.now();
      if (this.#transport) this.#callbacks.stalled();
      // A dead server does not close a WebRTC call. If the server still answers HTTP, UDP has been lost.
      const status = await fetchHealth();
      if (signal.aborted || stalledAt === null) return;
      if (status && performance.now() - stalledAt < DROP_TIMEOUT) return;
      this.#usesWebSocket ||= Boolean(status);
      end(new Error(closeReason(status, true)));
    };

    if (this.#usesWebSocket) {
      const canvas = document.createElement("canvas");
      canvas.getContext("2d"); // Firefox cannot capture a canvas that has no context.
      transport = new WebSocketTransport("calls", START_FIELDS, canvas, callbacks, signal);
      callbacks.stream(canvas.captureStream());
    } else {
      try {
        transport = this.#webRtc = new WebRtcTransport(iceServers, callbacks, signal);
        this.#usesWebSocket = this.#webRtcTimedOut = !(await transport.open(START_FIELDS));
      } catch (error) {
        if (error.isUnreachable || [401, 503].includes(error.status)) throw error;
        this.#usesWebSocket = true;
      }
      if (this.#usesWebSocket) return null;
    }
    repeatEvery(WATCHDOG_INTERVAL, watchdog, signal);
    return ended;
  }
}

/** A browser hides the status of a refused WebSocket, so the server's health must tell the cause. */
function closeReason(status, wasConnected) {
  if (!status) return UNREACHABLE;
  if (status === "draining") return "The server is stopping, and takes no new calls.";
  return status === "full" && !wasConnected ? "The server is full." : "The call dropped.";
}
