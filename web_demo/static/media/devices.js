// Microphones and webcams: listing, opening, and reopening after a refusal, a conflict or unplugging.

import { repeatEvery, sleep } from "../browser/timers.js";
import { setState, state, subscribe } from "../state.js";

const DEVICE_KINDS = { microphone: "audioinput", webcam: "videoinput" };
const PERMISSION_NAMES = { microphone: "microphone", webcam: "camera" };

/** Resolves to a stream that is stopped when `signal` aborts. An empty `id` is the default device's. */
export async function openDevice(name, id, idealConstraints, signal, onLost) {
  if (!isSecureContext) throw new Error(`Browsers give the ${name} only to localhost or HTTPS.`);
  const constraints = { ...idealConstraints, ...(id && { deviceId: { exact: id } }) };
  let stream;
  try {
    stream = await navigator.mediaDevices.getUserMedia({ [name === "webcam" ? "video" : "audio"]: constraints });
  } catch (error) {
    const reasons = {
      NotAllowedError: `The ${name} was refused. Allow it in the address bar, or in the system's settings.`,
      NotFoundError: `No ${name} was found. Plug one in.`,
    };
    throw new Error(reasons[error.name] ?? `The ${name} could not be opened. Another program may be using it.`, {
      cause: error,
    });
  }
  const [track] = stream.getTracks();
  if (signal.aborted) track.stop();
  signal.throwIfAborted();
  signal.addEventListener("abort", () => track.stop());
  track.onended = onLost;
  return stream;
}

/** Writes the connected devices to the state. */
export async function listDevices() {
  const all = (await navigator.mediaDevices?.enumerateDevices()) ?? [];
  const listOf = (name) =>
    all
      .filter((device) => device.kind === DEVICE_KINDS[name] && device.label && device.deviceId !== "default")
      .map(({ deviceId, label }) => [deviceId, label]);
  setState({ devices: { microphone: listOf("microphone"), webcam: listOf("webcam") } });
}

/** The selected device's id. Empty, for the default, while that device is unplugged. */
export function selectedDevice(name) {
  return state.devices[name].some(([id]) => id === state.deviceIds[name]) ? state.deviceIds[name] : "";
}

/** Whether permission is granted, so that opening shows no prompt. Some browsers do not report this. */
async function isGranted(name) {
  const permission = await navigator.permissions?.query({ name: PERMISSION_NAMES[name] }).catch(() => null);
  return permission?.state === "granted";
}

const RETRY_INTERVAL = 1000; // ms
const PROMPT_THRESHOLD = 500; // ms; an attempt with no permission that lasts this long is waiting at a prompt

/** Keeps the selected microphone or webcam open, and retries after a failure. */
export class DeviceController {
  /** Resolves when the selected device has opened or failed. */
  settled = Promise.resolve();
  #deviceId = null;
  #failure = null; // the DOMException's name; null while an attempt is under way
  #controller = null;
  #name;
  #open;
  #signal;

  /**
   * `name` is "microphone" or "webcam": the state's key for this device's status. `open(id, signal, onLost)`
   * opens a device until that signal aborts.
   */
  constructor(name, open, signal) {
    [this.#name, this.#open, this.#signal] = [name, open, signal];
    navigator.mediaDevices.addEventListener("devicechange", () => this.#retryWithoutPrompt(), { signal });
    repeatEvery(RETRY_INTERVAL, () => this.#retryWithoutPrompt(), signal);
    signal.addEventListener("abort", () => this.select(null));
  }

  /** Takes a device's id, which is empty for the default, or null for none. */
  select(id) {
    if (id === this.#deviceId) return;
    [this.#deviceId, this.#failure] = [id, null];
    this.#controller?.abort();
    if (id !== null) this.settled = this.#attempt();
    setState({ [this.#name]: { status: id === null ? "off" : "opening" } });
  }

  retry() {
    if (!this.#failure) return;
    this.settled = this.#attempt();
    this.#detectPrompt(this.settled);
  }

  /** A retry keeps the old error, so that the status does not flicker, until the browser prompts the user. */
  async #detectPrompt(attempt) {
    const prompted = sleep(PROMPT_THRESHOLD).then(async () => !(await isGranted(this.#name)));
    if (!(await Promise.race([attempt, prompted]))) return;
    if (attempt === this.settled && this.#deviceId !== null) setState({ [this.#name]: { status: "opening" } });
  }

  /** An attempt that would show the browser's permission prompt again is left to the user. */
  async #retryWithoutPrompt() {
    if (this.#failure && (this.#failure === "NotFoundError" || (await isGranted(this.#name)))) this.retry();
  }

  async #attempt() {
    const controller = (this.#controller = new AbortController());
    const signal = AbortSignal.any([controller.signal, this.#signal]);
    const fail = (failure, problem) => {
      if (signal.aborted) return;
      controller.abort();
      this.#failure = failure;
      setState({ [this.#name]: { status: "failed", problem } });
    };
    const onLost = () => fail("NotFoundError", `The ${this.#name} was disconnected. Plug it in again.`);
    this.#failure = null;
    try {
      await this.#open(this.#deviceId, signal, onLost);
      signal.throwIfAborted();
      setState({ [this.#name]: { status: "on" } });
      onLastDeviceRemoved(this.#name, onLost, signal);
      listDevices(); // A browser gives device labels only after one has been opened.
    } catch (error) {
      fail(error.cause?.name ?? error.name, error.message);
    }
  }
}

/** PulseAudio ends no track when the last microphone is removed, but moves the stream to a silent source. */
function onLastDeviceRemoved(name, callback, signal) {
  let wasListed = false;
  subscribe(({ devices }) => {
    if (devices[name].length) wasListed = true;
    else if (wasListed) callback();
  }, signal);
}
