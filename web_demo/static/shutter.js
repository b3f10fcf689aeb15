// Runs in a worker, whose timers keep going in a background tab. Every 40 ms it asks the page for
// a picture by posting null, unless it is still at the last one, and posts it back as a JPEG.

const FPS = 25;
const canvas = new OffscreenCanvas(1, 1);
const context = canvas.getContext("2d", { willReadFrequently: true });
let busy = false;

setInterval(() => {
  if (!busy) postMessage(null);
  busy = true;
}, 1000 / FPS);

onmessage = async ({ data: picture }) => {
  if (picture) {
    Object.assign(canvas, { width: picture.width, height: picture.height });
    context.drawImage(picture, 0, 0);
    picture.close();
    const blob = await canvas.convertToBlob({ type: "image/jpeg", quality: 0.65 });
    postMessage(await blob.arrayBuffer());
  }
  busy = false;
};
