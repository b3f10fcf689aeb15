// The "Send to" card: the OBS overlay, and the server's virtual camera and microphone.

import { fetchJson } from "../api/http.js";
import { stage } from "../api/stage.js";
import { byId, createElement, setOptions, setText } from "../browser/dom.js";
import { state, subscribe } from "../state.js";

const panels = [...document.querySelectorAll("[data-device]")];
let serverDevices = {};
let shownSyncOffset;

export function initOutputs({ devices }) {
  byId("outputs").onsubmit = (event) => event.preventDefault();
  byId("overlay-url").onfocus = ({ target }) => target.select();
  byId("copy").onclick = copyOverlayUrl;
  subscribe(render);
  if (!devices) return;
  for (const panel of panels) {
    panel.hidden = false;
    panel.onchange = () => {
      const [{ checked: on }, { value }] = panel.querySelectorAll("input, select");
      stage.change({ [panel.dataset.device]: { on, device: value || null } });
    };
  }
  fetchJson("devices").then((found) => {
    serverDevices = found;
    render(state);
  }, console.warn);
}

async function copyOverlayUrl() {
  byId("overlay-url").select();
  try {
    await navigator.clipboard.writeText(byId("overlay-url").value);
  } catch {
    return; // The text stays selected, for the user's own Ctrl+C.
  }
  byId("copy").textContent = "Copied";
  setTimeout(() => (byId("copy").textContent = "Copy"), 1500);
}

function showSyncOffset({ stage, reachable, stats }) {
  const measured = reachable && stage.overlays > 0 && stats?.overlayDelayMs;
  const delay = measured ? 10 * Math.round(measured / 10) : null;
  if (delay === shownSyncOffset) return;
  shownSyncOffset = delay;
  const advice = delay
    ? ["In OBS, give your microphone a Sync Offset of ", createElement("b", {}, `${delay} ms`), "."]
    : ["Add it in OBS and press Start, to see the delay to give your microphone."];
  byId("sync-offset").replaceChildren(...advice);
}

/** An unreachable server's last report is not shown as current. */
function render(state) {
  const { stage: current, reachable } = state;
  const url = new URL(current.overlay, document.baseURI).href;
  if (byId("overlay-url").value !== url) byId("overlay-url").value = url;
  byId("overlay-connected").hidden = !reachable || !current.overlays;
  const problems = reachable ? current.overlayProblems.join(" ") : "";
  setText(byId("overlay-problems"), problems);
  byId("overlay-problems").hidden = !problems;
  showSyncOffset(state);
  for (const panel of panels) {
    const { on, device, problem } = current[panel.dataset.device];
    const [toggle, select, note] = panel.querySelectorAll("input, select, p");
    const names = new Set([...(serverDevices[`${panel.dataset.device}s`] ?? []), ...(device ? [device] : [])]);
    toggle.checked = on;
    setOptions(select, [["", "Default device"], ...[...names].map((name) => [name, name])], device);
    select.hidden = !names.size || !(on || problem);
    const warning = reachable ? problem : on && "Off while the server is away.";
    setText(note, warning || note.dataset.advice);
    note.classList.toggle("problem", Boolean(warning));
  }
}
