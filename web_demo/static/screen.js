// The frame round the avatar: its shape and its backing, and the still that it shows between calls.

import { element } from "./dom.js";
import { stage } from "./stage.js";

const [frame, still, video] = ["frame", "still", "video"].map(element);
const STILL_SHOWS = ["framing", "aspect", "zoom", "mirror", "background", "expression", "size"];
let asked = null;

export function offerScreen() {
  still.onload = () => {
    still.hidden = false;
    fit();
    showStill();
  };
  still.onerror = () => (asked = null); // It is asked for again with the stage's next word.
  video.onresize = fit;
  new MutationObserver(() => {
    fit();
    showStill();
  }).observe(document.body, { attributeFilter: ["class"] });
  stage.watch(({ settings }) => {
    frame.classList.toggle("chequered", settings.background === "transparent");
    showStill();
  });
}

function fit() {
  const live = document.body.classList.contains("live") && video.videoWidth;
  const aspect = live
    ? video.videoWidth / video.videoHeight
    : still.naturalWidth / still.naturalHeight;
  if (aspect) frame.style.setProperty("--aspect", aspect);
}

/** One is fetched at a time, and none while the call covers it. */
function showStill() {
  const { avatar, settings } = stage.kept;
  const wanted = [avatar, ...STILL_SHOWS.map((name) => settings[name])].join();
  if (wanted === asked || !still.complete || document.body.classList.contains("live")) return;
  asked = wanted;
  still.src = `stage/still?${new URLSearchParams({ of: wanted, at: Date.now() })}`;
}
