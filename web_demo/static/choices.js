// Radio buttons that are made from what the server offers.

/** Adds one to `group`, labelled by a string or an element, and returns its input. */
export function addChoice(group, name, value, content) {
  const input = Object.assign(document.createElement("input"), { type: "radio", name, value });
  const label = document.createElement("label");
  label.append(input, content);
  group.append(label);
  return input;
}
