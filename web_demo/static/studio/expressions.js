// The expression buttons: the built-in expressions, and the artist's own of the selected avatar.

import { stage } from "../api/stage.js";
import { byId, createElement } from "../browser/dom.js";

// A built-in name keeps its digit, even if the artist has drawn it. M, R and C are other hotkeys.
const HOTKEYS = "0123456789QWETYUIOPASDFGHJKLZX";
const group = byId("expressions");
let builtInNames = [];
let shownKey = null;

export function initExpressions({ expressions }) {
  builtInNames = expressions;
  showExpressionsOf(null);
  stage.subscribe(render);
}

/** Takes an avatar's description, or nothing while that is unknown. */
export function showExpressionsOf(avatar) {
  const own = avatar?.expressions ?? [];
  const key = JSON.stringify(own.length ? [avatar.id, own] : []);
  if (key === shownKey) return;
  shownKey = key;
  const names = [...new Set([...builtInNames, ...own])];
  const pictureOf = (name) => (own.includes(name) ? thumbnail(avatar.id, name) : icon(name));
  group.replaceChildren(...names.map((name, index) => toggle(name, pictureOf(name), HOTKEYS[index])));
  group.classList.toggle("many", names.length > builtInNames.length);
  render(stage.current);
}

function thumbnail(id, name) {
  return createElement("img", { src: `avatars/${id}/expressions/${encodeURIComponent(name)}`, alt: "" });
}

function icon(name) {
  const svg = byId("mute").querySelector("svg").cloneNode(true);
  svg.firstElementChild.setAttribute("href", `static/icons.svg#${name}`);
  return svg;
}

/** A second press returns to the neutral expression. */
function toggle(name, picture, hotkey) {
  const onclick = () =>
    stage.changeSettings({ expression: stage.current.settings.expression === name ? "neutral" : name });
  const properties = { type: "button", className: "round", value: name, title: name, ariaKeyShortcuts: hotkey, onclick };
  const key = createElement("kbd", { ariaHidden: true }, hotkey);
  return createElement("button", properties, picture, createElement("span", {}, name), key);
}

function render({ settings }) {
  for (const button of group.children) button.ariaPressed = button.value === settings.expression;
}
