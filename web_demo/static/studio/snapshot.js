// The snapshot dialog: a photo of the user from their webcam.

import { byId, showDialog } from "../browser/dom.js";
import { selectedDevice } from "../media/devices.js";
import { Webcam } from "../media/webcam.js";

/** Resolves to a file, or to null if the user cancels. */
export async function takeSnapshot() {
  const [dialog, controller] = [byId("snapshot-dialog"), new AbortController()];
  const webcam = new Webcam(controller.signal);
  try {
    await webcam.open(selectedDevice("webcam"), () => dialog.close(), { width: 1920, height: 1080 });
    byId("viewfinder").replaceChildren(webcam.video);
    if (!(await showDialog(dialog))) return null;
    const canvas = new OffscreenCanvas(webcam.video.videoWidth, webcam.video.videoHeight);
    canvas.getContext("2d").drawImage(webcam.video, 0, 0);
    return new File([await canvas.convertToBlob({ type: "image/jpeg", quality: 0.95 })], "Snapshot.jpg");
  } finally {
    controller.abort();
    webcam.video.remove();
  }
}
