// A call from Start to Stop: owns the connection, its media sources and its recording, and reports them to
// the state.

import { stage } from "../api/stage.js";
import { byId } from "../browser/dom.js";
import { repeatEvery } from "../browser/timers.js";
import { Recorder } from "../media/recorder.js";
import { DISCONNECTED, notify, notifyFailure, setState, state } from "../state.js";
import { Call } from "../transport/call.js";
import { MediaSources } from "./media-sources.js";
import { trackVideoSettings } from "./preview.js";

const video = byId("video");

export class CallController {
  #controller = new AbortController();
  #recording = null; // its AbortController
  #isTransparent = false; // of the video, which follows the stage a moment later
  #call;
  #sources;

  async start() {
    const { signal } = this.#controller;
    const callbacks = {
      stream: (stream) => {
        video.srcObject = stream;
        video.play().catch(() => {}); // Rejects when the next stream replaces this one.
      },
      live: () => setState({ call: "live" }),
      stalled: () => setState({ call: "stalled", stats: null }),
      dropped: (dropReason) => setState({ call: "reconnecting", dropReason, ...DISCONNECTED }),
      stats: (stats) => setState({ stats }),
      message: (message) => this.#onMessage(message),
    };
    setState({ call: "connecting", playback: state.usesAudioFile && state.file ? "queued" : "stopped" });
    try {
      this.#call = new Call(callbacks, signal);
      this.#sources = new MediaSources(this.#call, signal);
      await this.#call.waitForServer(); // The AudioWorklet is loaded from the server.
      await this.#sources.open();
      await this.#call.run();
    } catch (error) {
      if (signal.aborted) return;
      this.stop();
      notifyFailure(error);
    }
  }

  stop() {
    this.#recording?.abort();
    this.#controller.abort();
    video.srcObject = null;
    setState({ call: "off", playback: "stopped", audioRunning: true, ...DISCONNECTED });
  }

  /** Starts or ends a recording. When starting, the promise resolves once the recording has been saved. */
  async toggleRecording() {
    if (this.#recording) return this.#recording.abort();
    const controller = (this.#recording = new AbortController());
    const { signal } = controller;
    signal.addEventListener("abort", () => {
      this.#recording = null;
      setState({ recording: null });
    });
    setState({ recording: {} });
    try {
      await this.#sources.settled();
      if (signal.aborted) throw new Error("Nothing was recorded: it was stopped before it began.");
      if (!video.videoWidth) throw new Error("There is no picture to record yet.");
      const audioTrack = this.#sources.audio.delayedTrack(this.#call.latency, signal);
      const recorder = new Recorder(video, audioTrack, () => this.#isTransparent, controller);
      const startTime = performance.now();
      const tick = () => {
        const seconds = (performance.now() - startTime) / 1000;
        setState({ recording: { seconds, keepsAlpha: recorder.keepsAlpha } });
      };
      tick();
      repeatEvery(500, tick, signal);
      notify(await recorder.saved);
    } catch (error) {
      notifyFailure(error);
    } finally {
      controller.abort();
    }
  }

  #onMessage(message) {
    trackVideoSettings(message);
    const { type } = message;
    if (type === "stage") {
      stage.receive(message);
      setState({ drivesOutputs: message.leads });
    } else if (type === "started" || type === "settings") {
      this.#isTransparent = message.settings.background === "transparent";
      setState({ callError: null });
    } else if (type === "face") {
      setState({ seesFace: message.seen, callError: null });
    } else if (type === "draining") {
      setState({ drainDeadline: performance.now() + 1000 * message.seconds });
    } else if (type === "error" && !message.fatal) {
      setState({ callError: message.message });
    }
  }
}
