// Timers that are not throttled in a background tab.

const worker = new Worker(new URL("timer-worker.js", import.meta.url));
const pending = new Map();
let lastId = 0;

worker.onmessage = ({ data: id }) => {
  pending.get(id)();
  pending.delete(id);
};

export function sleep(milliseconds) {
  return new Promise((resolve) => {
    pending.set(++lastId, resolve);
    worker.postMessage([lastId, milliseconds]);
  });
}

/** Calls `callback` at this interval until `signal` aborts. */
export async function repeatEvery(milliseconds, callback, signal) {
  for (await sleep(milliseconds); !signal?.aborted; await sleep(milliseconds)) await callback();
}

/** Calls `draw` for each new frame of `video`. A hidden page gets no frame callbacks, so a timer stands in. */
export function onVideoFrames(video, draw, signal) {
  let lastCallback = 0;
  const onFrame = () => {
    if (signal.aborted) return;
    video.requestVideoFrameCallback(onFrame);
    lastCallback = performance.now();
    draw();
  };
  video.requestVideoFrameCallback(onFrame);
  repeatEvery(38, () => performance.now() - lastCallback > 100 && video.videoWidth && draw(), signal);
}
