// The webcam's JPEG encoder, in a worker so that its timer is not throttled in a background tab. Every 40 ms,
// unless busy, the worker posts null to request a frame, and then posts that frame's JPEG.

const FPS = 25;
const canvas = new OffscreenCanvas(1, 1);
const context = canvas.getContext("2d", { willReadFrequently: true });
let busy = false;

setInterval(() => {
  if (!busy) postMessage(null);
  busy = true;
}, 1000 / FPS);

onmessage = async ({ data: frame }) => {
  if (frame) {
    Object.assign(canvas, { width: frame.width, height: frame.height });
    context.drawImage(frame, 0, 0);
    frame.close();
    const blob = await canvas.convertToBlob({ type: "image/jpeg", quality: 0.65 });
    postMessage(await blob.arrayBuffer());
  }
  busy = false;
};
