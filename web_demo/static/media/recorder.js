// Recording the call to a file, with MediaRecorder.

import { request } from "../api/http.js";
import { createElement, download } from "../browser/dom.js";
import { onVideoFrames } from "../browser/timers.js";
import { setState, state } from "../state.js";
import { FPS } from "../transport/protocol.js";

// In order of preference. An MP4 opens everywhere, and the server transcodes its Opus to AAC. Only a WebM
// keeps transparency. VP8 comes last: Chromium gives it full-range BT.709, which VP8 cannot signal.
const VP9 = 'video/webm;codecs="vp9,opus"';
const MIME_TYPES = [
  'video/mp4;codecs="avc1.640032,mp4a.40.2"',
  'video/mp4;codecs="avc1.640032,opus"',
  VP9,
  'video/webm;codecs="vp8,opus"',
];
const ENCODES_ALPHA = "userAgentData" in navigator; // Only Chromium does, and there is no feature test.
const BACKDROP = "#f0f0f0"; // the grey over which the server composites a transparent image
const BITS_PER_PIXEL = 0.3;
const REMUX_TIMEOUT = 60000; // ms for the server's remuxing, in addition to the transfer
const MIN_TRANSFER_RATE = 100; // bytes a ms
const STATUS_NO_VIDEO = 422;

export class Recorder {
  /** Whether the file's format holds transparency. */
  keepsAlpha;
  /** Resolves, once the file is in the downloads, to a sentence that names it. */
  saved;

  /**
   * Records what `video` shows until `controller` aborts, which an encoder failure also causes. Frames are
   * letterboxed onto a canvas of fixed size, so that a recording outlasts resizing and reconnection.
   */
  constructor(video, audioTrack, isTransparent, controller) {
    const types = ENCODES_ALPHA && isTransparent() ? [VP9, ...MIME_TYPES] : MIME_TYPES;
    const mimeType = types.find((type) => window.MediaRecorder?.isTypeSupported(type));
    if (!mimeType) throw new Error("This browser can record neither an MP4 nor a WebM.");
    this.keepsAlpha = ENCODES_ALPHA && mimeType === VP9;

    const [width, height] = [video.videoWidth, video.videoHeight].map((side) => side + (side % 2));
    const canvas = createElement("canvas", { width, height });
    const context = canvas.getContext("2d", { alpha: this.keepsAlpha });
    context.fillStyle = BACKDROP;
    const draw = () => {
      // A closed call's video turns black. The last frame is repeated, so the two tracks stay equally long.
      if (state.call !== "live" || video.readyState < video.HAVE_CURRENT_DATA) return repeatFrame(context);
      const scale = Math.min(width / video.videoWidth, height / video.videoHeight);
      const [fitWidth, fitHeight] = [video.videoWidth * scale, video.videoHeight * scale];
      if (this.keepsAlpha && isTransparent()) context.clearRect(0, 0, width, height);
      else context.fillRect(0, 0, width, height);
      context.drawImage(video, (width - fitWidth) / 2, (height - fitHeight) / 2, fitWidth, fitHeight);
    };
    context.fillRect(0, 0, width, height);
    draw();
    onVideoFrames(video, draw, controller.signal);

    const stream = new MediaStream([...canvas.captureStream().getTracks(), audioTrack]);
    const videoBitsPerSecond = Math.max(width * height * FPS * BITS_PER_PIXEL, 1e6);
    this.saved = recordAndSave(new MediaRecorder(stream, { mimeType, videoBitsPerSecond }), controller);
  }
}

/** A canvas's stream has a frame only when something has been drawn. */
function repeatFrame(context) {
  context.globalCompositeOperation = "copy";
  context.drawImage(context.canvas, 0, 0);
  context.globalCompositeOperation = "source-over";
}

async function recordAndSave(recorder, controller) {
  const type = recorder.mimeType.split(";")[0];
  const local = new Date(Date.now() - 60000 * new Date().getTimezoneOffset());
  const name = `lipflap-${local.toISOString().slice(0, 19).replace(/[T:]/g, "-")}.${type.split("/")[1]}`;
  const chunks = [];
  let failure = "";
  recorder.ondataavailable = ({ data }) => chunks.push(data);
  recorder.onerror = ({ error }) => (failure = `The browser's encoder failed: ${error?.message}`);
  recorder.start(1000);
  controller.signal.addEventListener("abort", () => recorder.stop());
  const confirmUnload = (event) => event.preventDefault();
  addEventListener("beforeunload", confirmUnload);
  await new Promise((resolve) => (recorder.onstop = resolve));
  controller.abort();

  setState({ savesInProgress: state.savesInProgress + 1 });
  try {
    const { file, warning } = await remux(new Blob(chunks, { type }));
    if (!file) throw new Error(`Nothing was recorded. ${failure || "It was stopped before its first picture."}`);
    download(file, name);
    if (failure) throw new Error(`Saved ${name}, which ends early. ${failure}`);
    return warning ? `Saved ${name}. It plays, but may show no duration: ${warning}` : `Saved ${name}.`;
  } finally {
    setState({ savesInProgress: state.savesInProgress - 1 });
    removeEventListener("beforeunload", confirmUnload);
  }
}

/**
 * Resolves to `{ file }` with a duration and an index; to the original `file` with a `warning` if remuxing
 * failed; or to `{}` if the recording is empty.
 */
async function remux(recording) {
  if (!recording.size) return {};
  const signal = AbortSignal.timeout(REMUX_TIMEOUT + Math.round(recording.size / MIN_TRANSFER_RATE));
  try {
    return { file: await (await request("recordings", { method: "POST", body: recording, signal })).blob() };
  } catch ({ status, isUnreachable, message }) {
    if (status === STATUS_NO_VIDEO) return {};
    return { file: recording, warning: status && !isUnreachable ? message : "the server was away." };
  }
}
