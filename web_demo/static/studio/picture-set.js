// The dialog for several pictures of one character: which is the main picture, and what each other one is.

import { byId, createElement, setText, showDialog } from "../browser/dom.js";

const ROLES = { main: "Main picture", expression: "Expression", variant: "Open mouth or shut eyes", none: "Leave out" };
const MAX_NAME_LENGTH = 64;
// Words in file names, which are matched in lower case with a space for each separator.
const RESTING_PART = /\b(?:eyes? ?open|open ?eyes?|mouth ?(?:closed?|shut)|(?:closed?|shut) ?mouth)\b|口閉じ?|目開[きけ]?/;
const MOVED_PART =
  /\b(?:eyes? ?(?:closed?|shut)|(?:closed?|shut) ?eyes?|mouth ?open|open ?mouth|open|talk(?:ing)?|speak(?:ing)?|blink(?:ing)?)\b|口開[きけ]?|開口|口パク|目閉じ?|まばたき|瞬き/;
// One pass from the left, so that "eyes closed mouth open" has no "closed mouth" in it.
const PART = new RegExp(`${RESTING_PART.source}|(${MOVED_PART.source})`, "g");
const NEUTRAL = /\b(neutral|normal|default|idle|base|main|closed?|shut|quiet|silent)\b|通常|普通|真顔|デフォルト/g;

const dialog = byId("picture-set");
const form = dialog.querySelector("form");

/**
 * Guesses `{ file, role, name }` for each file from the files' names. A variant's name is that of the
 * expression that it belongs to, and is empty for the main picture.
 */
export function guessRoles(files, { needsMain }) {
  const sorted = [...files].sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  const words = sorted.map(({ name }) =>
    name
      .normalize("NFC")
      .replace(/\.\w+$/, "")
      .toLowerCase()
      .split(/[\s_.-]+/),
  );
  while (words.length > 1 && words.every((each) => each.length && each[0] === words[0][0])) {
    for (const each of words) each.shift(); // the character's name
  }
  const tidy = (text) => text.replace(/\s+/g, " ").trim().slice(0, MAX_NAME_LENGTH);
  const pictures = sorted.map((file, index) => {
    const stem = tidy(words[index].join(" "));
    const role = [...stem.matchAll(PART)].some(([, moved]) => moved) ? "variant" : "expression";
    return { file, stem, role, name: tidy(stem.replace(PART, " ").replace(NEUTRAL, " ")) };
  });
  const expressions = pictures.filter(({ role }) => role === "expression");
  const main = needsMain && (expressions.find(({ name }) => !name) ?? expressions[0] ?? pictures[0]);
  const names = expressions.filter((each) => each !== main).map(({ name }) => name);
  return pictures.map((picture) => {
    const { file, stem, role, name } = picture;
    if (picture === main) return { file, role: "main", name };
    if (role === "variant" && (!name || name === main.name)) return { file, role, name: "" };
    if (role === "variant" && names.includes(name)) return { file, role, name };
    return { file, role: "expression", name: (role === "expression" && name) || stem };
  });
}

/** Resolves to the pictures with the roles and names that the user has chosen, or to null if they cancel. */
export async function reviewPictures(pictures, { needsMain, problem = "" }) {
  const rows = pictures.map((picture) => createRow(picture, needsMain));
  byId("picture-rows").replaceChildren(...rows.map(({ element }) => element));
  setText(byId("picture-set-problem"), problem);
  form.oninput = (event) => update(rows, needsMain, event.target);
  byId("picture-set-cancel").onclick = () => dialog.close();
  update(rows, needsMain, null);
  const isAccepted = await showDialog(dialog);
  for (const { image } of rows) URL.revokeObjectURL(image.src);
  byId("picture-rows").replaceChildren();
  return isAccepted ? rows.map(({ file, role, name }) => ({ file, role: role.value, name: nameIn(name) })) : null;
}

const nameIn = (input) => input.value.normalize("NFC").trim();

function createRow({ file, role: chosenRole, name: chosenName }, needsMain) {
  const options = Object.entries(ROLES).filter(([value]) => needsMain || value !== "main");
  const role = createElement("select", { ariaLabel: `Use of ${file.name}` });
  role.append(...options.map(([value, text]) => new Option(text, value, false, value === chosenRole)));
  const name = createElement("input", {
    type: "text",
    value: chosenName,
    maxLength: MAX_NAME_LENGTH,
    autocomplete: "off",
    ariaLabel: `Expression of ${file.name}`,
  });
  const image = createElement("img", { src: URL.createObjectURL(file), alt: "" });
  const label = createElement("span", { className: "hint", title: file.name }, file.name);
  return { file, role, name, image, element: createElement("li", {}, image, label, role, name) };
}

/** Keeps one main picture, and marks the fields that the server would misread. */
function update(rows, needsMain, changed) {
  const withRole = (value) => rows.filter(({ role }) => role.value === value);
  if (withRole("main").some(({ role }) => role === changed)) {
    for (const { role } of withRole("main")) if (role !== changed) role.value = "expression";
  }
  const names = withRole("expression").map(({ name }) => nameIn(name));
  for (const { role, name } of rows) {
    name.disabled = ["main", "none"].includes(role.value);
    name.placeholder = role.value === "variant" ? "of the main picture" : "its name";
    name.setCustomValidity(nameProblem(role.value, nameIn(name), names));
  }
  const lacksMain = needsMain && !withRole("main").length;
  rows[0].role.setCustomValidity(lacksMain ? "Choose a main picture." : "");
}

function nameProblem(role, name, expressionNames) {
  const count = expressionNames.filter((each) => each === name).length;
  if (role === "variant") return name && !count ? "Name one of these expressions, or none for the main picture." : "";
  if (!name || name === "neutral") return "Give this expression a name of its own.";
  return count > 1 ? "Two expressions have this name." : "";
}
