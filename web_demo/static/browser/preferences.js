// Per-browser preferences in localStorage: the theme, the selected devices and WebRTC's last failure.

const KEY = "lipflap.1"; // The number is the version of what is stored.

function load() {
  try {
    return { ...JSON.parse(localStorage.getItem(KEY)) };
  } catch {
    return {};
  }
}

export const preferences = load();

export function savePreferences(changes) {
  Object.assign(preferences, changes);
  try {
    localStorage.setItem(KEY, JSON.stringify(preferences));
  } catch {
    // Where storage is forbidden, the choice lasts as long as the page.
  }
}
