// Timers that are not throttled in a background tab.

const FALLBACK_INTERVAL = 38; // ms; a frame lasts 40, and each timer adds a little
const CALLBACK_TIMEOUT = 100; // ms without a video frame callback, after which the timer takes over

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
  const callbacksHaveStopped = () => performance.now() - lastCallback > CALLBACK_TIMEOUT;
  repeatEvery(FALLBACK_INTERVAL, () => callbacksHaveStopped() && video.videoWidth && draw(), signal);
}
