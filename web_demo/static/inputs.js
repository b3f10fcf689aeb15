// What moves the avatar: the user's choice of it, and the devices that this choice holds open.

import { Camera } from "./camera.js";
import { sleep } from "./clock.js";
import { exactly, listDevices } from "./devices.js";
import { complain, element, say, setOptions } from "./dom.js";
import { prefer, preferences } from "./preferences.js";
import { stage } from "./stage.js";
import { Voice } from "./voice.js";

const FILE = "file"; // among the microphones
const QUIETEST = -60; // decibels
const form = element("input");
const choices = new EventTarget();
let fromFile = false;
let sound = null;

function driver() {
  const { settings, page } = stage.now;
  return settings.lips === "camera" ? "camera" : page?.webcam ? "both" : "voice";
}

export function offerInputs() {
  form.onchange = ({ target }) => {
    const { name, value } = target;
    if (name === "driver") {
      const lips = value === "camera" ? "camera" : "voice";
      return stage.change({ settings: { lips }, page: { webcam: value !== "voice" } });
    }
    if (target.files?.length) sound = target.files[0];
    if (target.files) target.value = "";
    if (name === "microphone") fromFile = value === FILE;
    if (name && value !== FILE) prefer({ [name]: value });
    show();
  };
  navigator.mediaDevices?.addEventListener("devicechange", showDevices);
  stage.watch(show);
  showDevices();
}

export function playSound(file) {
  [sound, fromFile] = [file, true];
  form.elements.microphone.value = FILE;
  show();
}

function show() {
  form.elements.driver.value = driver();
  element("voice").hidden = driver() === "camera";
  form.elements.webcam.hidden = driver() === "voice";
  element("sound-row").hidden = !fromFile;
  if (sound) element("sound-name").textContent = sound.name;
  choices.dispatchEvent(new Event("change"));
}

async function showDevices() {
  const microphones = [
    ["", "Default microphone"],
    ...(await listDevices("audioinput")),
    [FILE, "Sound file"],
  ];
  setOptions(form.elements.microphone, microphones, fromFile ? FILE : preferences.microphone);
  setOptions(
    form.elements.webcam,
    [["", "Default webcam"], ...(await listDevices("videoinput"))],
    preferences.webcam,
  );
}

function showLevel(block, before) {
  const peak = block.reduce((most, sample) => Math.max(most, Math.abs(sample)), 0);
  const level = Math.max(20 * Math.log10(peak / 32768), before - 3, QUIETEST);
  element("meter").ariaValueNow = Math.round(level);
  element("meter").style.setProperty("--level", `${100 * (1 - level / QUIETEST)}%`);
  return level;
}

/** Feeds one call, and follows the user's choices until `signal` aborts. */
export class Inputs {
  voice;
  #slots = { voice: {}, webcam: {} };
  #recording = false;
  #call;
  #signal;

  constructor(call, signal) {
    [this.#call, this.#signal] = [call, signal];
    this.voice = new Voice(signal);
    signal.addEventListener("abort", () => showLevel([], QUIETEST));
  }

  /** Resolves when the chosen devices are open, and throws if one cannot be. */
  async open() {
    let level = QUIETEST;
    const onBlock = ({ block, rate, channels }) => {
      if (this.#signal.aborted) return;
      this.#call.send({ type: "audio", rate, channels, format: "s16" }, block.buffer);
      level = showLevel(block, level);
    };
    if (!isSecureContext)
      throw new Error("Browsers give sound and video only to localhost or HTTPS.");
    await this.voice.capture(onBlock);
    const follow = () => this.#follow().catch(complain);
    choices.addEventListener("change", follow, { signal: this.#signal });
    navigator.mediaDevices.addEventListener("devicechange", () => this.#retry(), {
      signal: this.#signal,
    });
    await this.#follow();
  }

  /** A sound file waits for this, so that none of it is missed. */
  async connected() {
    await this.#follow().catch(complain);
    await sleep(2000);
    const listens = driver() !== "camera" && !stage.now.microphone.on && !this.#signal.aborted;
    if (listens && !this.voice.works)
      complain("This browser passes on no sound until it has speakers or headphones.");
  }

  /** A recording has sound even if the webcam alone moves the avatar. */
  recording(on) {
    this.#recording = on;
    return this.#follow().catch(complain);
  }

  async #follow() {
    this.voice.muted = stage.now.settings.mute;
    const listens = driver() !== "camera" || this.#recording;
    const source = fromFile ? this.#call.wasUp && sound : (preferences.microphone ?? "");
    await Promise.all([
      this.#hold("voice", listens && source, (signal) => this.#listen(signal)),
      this.#hold("webcam", driver() !== "voice" && (preferences.webcam ?? ""), (signal) =>
        this.#watch(signal),
      ),
    ]);
  }

  /** Keeps `wanted` open in a slot: a device's id, which is empty for the default, or a file. */
  async #hold(name, wanted, open) {
    if (this.#signal.aborted || this.#slots[name].wanted === wanted) return;
    this.#slots[name].closing?.abort();
    const slot = (this.#slots[name] = { wanted, closing: new AbortController() });
    if (!wanted && wanted !== "") return;
    const signal = AbortSignal.any([slot.closing.signal, this.#signal]);
    try {
      await open(signal);
      showDevices();
    } catch (error) {
      slot.failed = true;
      if (!signal.aborted) throw error;
    }
  }

  /** Tries again each device that failed, or that was lost and may have a stand-in. */
  #retry(lost) {
    for (const [name, slot] of Object.entries(this.#slots)) {
      if (slot.failed || name === lost) slot.wanted = undefined;
    }
    this.#follow().catch(complain);
  }

  async #listen(signal) {
    if (fromFile) {
      await this.voice.useFile(sound, this.#call.latency, signal, () =>
        say("The sound file has finished."),
      );
      return say(`Playing ${sound.name}.`);
    }
    try {
      const device = await exactly("audioinput", preferences.microphone);
      await this.voice.useMicrophone(device, signal, () => this.#retry("voice"));
    } catch (error) {
      // While the server listens, this one is only for the meter and for recordings.
      if (this.#recording || !stage.now.microphone.on) throw error;
    }
  }

  async #watch(signal) {
    const camera = new Camera(signal);
    await camera.open(await exactly("videoinput", preferences.webcam), () => this.#retry("webcam"));
    signal.throwIfAborted();
    camera.sendTo(this.#call);
    signal.addEventListener("abort", () => (element("faceless").hidden = true));
  }
}
