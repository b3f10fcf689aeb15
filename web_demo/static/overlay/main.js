// The overlay's entry point: the avatar alone, for an OBS browser source. The overlay is on air, so it never
// shows a message: the server reports any problem to the studio. While the server is down, the last frame
// stays and the overlay reconnects. OBS's Chromium can be years old, so this page and its imports avoid new
// APIs.

import { WebSocketTransport } from "../transport/websocket.js";

const RETRY_DELAY = 1000; // ms
const DROP_TIMEOUT = 8000; // ms without a message, after which the call counts as dropped
const canvas = document.querySelector("canvas");
let hangUp = null; // set while a call is connected or being retried

/** Splits `?query#overlayKey`. A colour's `#` is not the key's, and parameters may also follow the key. */
function parseUrl() {
  const tail = (location.search + location.hash).replace(/=#/g, "=%23");
  const [fragment = "", key] = tail.match(/#([\w-]+)(?=$|[?&])/) ?? [];
  return { key, query: tail.replace(fragment, "").replace(/[?#]/g, "&") };
}

function connect() {
  const controller = new AbortController();
  let timer;
  const schedule = (callback, milliseconds) => {
    clearTimeout(timer);
    timer = setTimeout(callback, milliseconds);
  };
  const close = () => {
    controller.abort();
    schedule(connect, RETRY_DELAY);
  };
  const message = ({ type, message }) => {
    if (type === "error") console.error(message);
    schedule(close, DROP_TIMEOUT);
  };
  hangUp = () => {
    controller.abort();
    clearTimeout(timer);
  };
  schedule(close, DROP_TIMEOUT);
  const { key, query } = parseUrl();
  new WebSocketTransport(
    "overlay/call",
    { query },
    canvas,
    { message, close },
    controller.signal,
    key ? ["lipflap", key] : [],
  );
}

/** A hidden OBS source hangs up. The frame is cleared, as the user may meanwhile crop or hide its content. */
function setVisible(isVisible) {
  if (isVisible && !hangUp) connect();
  if (isVisible || !hangUp) return;
  hangUp();
  hangUp = null;
  canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height);
}

/** Caches this page, so that it loads when OBS starts before the server. */
async function cachePage() {
  await navigator.serviceWorker.register("static/overlay/service-worker.js", { scope: location.pathname });
  const resources = performance.getEntriesByType("resource").map(({ name }) => name);
  const assets = resources.filter((url) => /\.(js|css)$/.test(url));
  await (await caches.open("overlay")).addAll([location.pathname, ...new Set(assets)]);
}

// OBS sends its event only on a change, so a source that loads hidden checks `document.hidden`.
const isHiddenSource = () => Boolean(window.obsstudio) && document.hidden;
addEventListener("obsSourceVisibleChanged", ({ detail }) => setVisible(detail.visible));
document.addEventListener("visibilitychange", () => setVisible(!isHiddenSource()));
setVisible(!isHiddenSource());
if (isSecureContext) addEventListener("load", () => cachePage().catch(console.warn));
