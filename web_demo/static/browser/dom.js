// Finding, creating and updating the page's elements.

export const byId = (id) => document.getElementById(id);

export function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Unchanged text is left alone, as a screen reader speaks each write and a selection would be lost. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Adds a radio button to `group`, labelled by a string or an element, and returns its input. */
export function addRadio(group, name, value, content) {
  const input = createElement("input", { type: "radio", name, value });
  group.append(createElement("label", {}, input, content));
  return input;
}

/** Sets a select's `[value, text]` options. Unchanged options are left alone, as the list may be open. */
export function setOptions(select, options, selectedValue) {
  const current = [...select.options].map(({ value, textContent }) => [value, textContent]);
  if (JSON.stringify(current) !== JSON.stringify(options)) {
    select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  }
  const index = Math.max(
    options.findIndex(([value]) => value === selectedValue),
    0,
  );
  if (select.selectedIndex !== index) select.selectedIndex = index;
}

/** Opens a modal dialog, and resolves to its `returnValue` when it closes. */
export function showDialog(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }));
}

export function createHiddenVideo() {
  return createElement("video", { muted: true, playsInline: true, autoplay: true });
}

export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  createElement("a", { download: name, href }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
