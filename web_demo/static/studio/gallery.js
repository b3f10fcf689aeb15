// The gallery: selecting an avatar, and adding, editing, renaming and deleting the user's own.

import { promptForToken } from "../api/auth.js";
import { fetchJson, fetchJsonWithTimeout, request } from "../api/http.js";
import { stage } from "../api/stage.js";
import { addRadio, byId, createElement, showDialog } from "../browser/dom.js";
import { repeatEvery } from "../browser/timers.js";
import { editLandmarks } from "../editor/editor.js";
import { notify, notifyFailure, setState, state } from "../state.js";
import { takeSnapshot } from "./snapshot.js";

const POLL_INTERVAL = 2000; // ms; other tabs and programs can change the list
const gallery = byId("gallery");
let avatars = [];
let latestListRequest = 0;
let missingId = null; // the last unknown avatar that made the list refresh
let scrolledToId = null;
let fileQueue = Promise.resolve();
let uploadLimit;

const selectedAvatar = () => avatars.find(({ id }) => id === stage.current.avatar);
const reportingErrors = (action) => () => action().catch(notifyFailure);
const isOnAir = () => state.call !== "off" || stage.current.overlays > 0 || stage.current.camera.on;

export async function initGallery({ maxUploadBytes, pictureToEdit }) {
  uploadLimit = maxUploadBytes;
  gallery.onchange = ({ target }) => {
    const avatar = avatars.find(({ id }) => id === target.value);
    if (avatar.found) select(avatar);
    else openEditor(avatar).catch(notifyFailure);
    render(stage.current);
  };
  const input = byId("image-file");
  input.onchange = () => {
    if (input.files.length) addFile(input.files[0]);
    input.value = ""; // so that the same file can be chosen again
  };
  byId("snapshot").onclick = reportingErrors(async () => {
    const file = await takeSnapshot();
    if (file) addFile(file);
  });
  byId("edit-landmarks").onclick = reportingErrors(() => openEditor(selectedAvatar()));
  byId("rename").onclick = reportingErrors(rename);
  byId("rename-cancel").onclick = () => byId("rename-dialog").close();
  byId("delete").onclick = reportingErrors(() => remove(selectedAvatar()));
  stage.subscribe(render);
  await tryRefreshList();
  repeatEvery(POLL_INTERVAL, poll);
  if (pictureToEdit) enqueue(() => openEditor(pictureToEdit));
  input.onchange(); // A file may have been given while the page was loading.
}

/** Takes an image, an `.avatar`, or a landmark file for the selected avatar. */
export function addFile(file, { pasted = false } = {}) {
  enqueue(() =>
    /\.json$/i.test(file.name) ? openEditor(selectedAvatar(), { landmarkFile: file }) : upload(file, pasted),
  );
}

/** Files are handled serially, so that the last one wins and each has the editor to itself. */
function enqueue(job) {
  fileQueue = fileQueue.then(job).catch(notifyFailure);
}

async function upload(file, pasted) {
  if (file.size > uploadLimit) throw new Error(`${file.name}: over the limit of ${uploadLimit / 1e6} MB`);
  // A paste can be accidental, and a private screenshot can hold a face.
  const keep = pasted && isOnAir() ? "false" : "auto";
  const query = new URLSearchParams({ name: file.name, keep });
  const send = () => fetchJson(`avatars?${query}`, { method: "POST", body: file });
  setState({ uploading: true, notice: null });
  const avatar = await send().finally(() => setState({ uploading: false }));
  if (avatar.draft || avatar.unsure) {
    notify("The stage stays as it is until you press Use.");
    await openEditor(avatar, { reupload: send });
  } else {
    await refreshList();
    select(avatar);
  }
}

function select({ id, faces }) {
  stage.change({ avatar: id });
  setState({ notice: null });
  if (faces > 1) notify(`Found ${faces} faces and took the largest.`);
}

async function openEditor(avatar, options) {
  const edited = await editLandmarks(avatar, options);
  if (edited) {
    await refreshList();
    select(edited);
  } else if (avatar.draft) {
    // `?draft` spares a saved avatar with this id: another tab may have saved the same image meanwhile.
    await request(`avatars/${avatar.id}?draft`, { method: "DELETE" }).catch(console.warn);
    notify(`${avatar.name} was not kept.`);
  } else if (!avatar.found) {
    // Version 0.3.0 saved images with no face. These cannot be selected, so the Delete button misses them.
    await remove(avatar);
  }
}

async function rename() {
  const [{ id, name }, input] = [selectedAvatar(), byId("new-name")];
  input.value = name;
  const closed = showDialog(byId("rename-dialog"));
  input.select();
  if (!(await closed)) return;
  await request(`avatars/${id}`, { method: "PATCH", body: JSON.stringify({ name: input.value }) });
  await refreshList();
}

async function remove({ id, name }) {
  if (!confirm(`Delete ${name} from the server?`)) return;
  await request(`avatars/${id}`, { method: "DELETE" });
  await stage.refresh();
  await refreshList();
  notify(`Deleted ${name}.`);
}

/** A hidden tab polls only during a call, which must end if its user has signed out elsewhere. */
async function poll() {
  if (!document.hidden || state.call !== "off") await tryRefreshList();
}

/** The next poll makes up for a failure, and the status line shows an absent server. */
async function tryRefreshList() {
  try {
    await refreshList();
  } catch (error) {
    if (error.status === 401) await promptForToken();
  }
}

async function refreshList() {
  const requestNumber = ++latestListRequest;
  const { gallery: builtIn, saved } = await fetchJsonWithTimeout("avatars");
  const listed = [...builtIn, ...saved];
  if (requestNumber < latestListRequest || JSON.stringify(listed) === JSON.stringify(avatars)) return;
  avatars = listed;
  const hadFocus = gallery.contains(document.activeElement);
  const { scrollTop } = gallery;
  gallery.replaceChildren();
  for (const { id, name } of avatars) {
    const preview = createElement("img", { src: `avatars/${id}/preview`, alt: name });
    addRadio(gallery, "avatar", id, preview).title = name;
  }
  gallery.scrollTop = scrollTop;
  render(stage.current);
  if (hadFocus) gallery.querySelector(":checked")?.focus({ preventScroll: true });
}

function render({ avatar: id }) {
  for (const input of gallery.querySelectorAll("input")) input.checked = input.value === id;
  const avatar = selectedAvatar();
  byId("selected-name").textContent = byId("selected-name").title = avatar?.name ?? "";
  byId("edit-landmarks").hidden = !avatar;
  byId("rename").hidden = byId("delete").hidden = !avatar?.saved;
  if (avatar && scrolledToId !== id) {
    scrolledToId = id;
    scrollIntoGallery(gallery.querySelector(":checked"));
  } else if (!avatar && missingId !== id) {
    missingId = id; // Another tab has added it.
    tryRefreshList();
  }
}

/** Only the gallery scrolls: `scrollIntoView` would move the whole page too. */
function scrollIntoGallery(item) {
  const [inner, outer] = [item, gallery].map((node) => node.getBoundingClientRect());
  if (inner.top >= outer.top && inner.bottom <= outer.bottom) return;
  gallery.scrollTop += (inner.top + inner.bottom - outer.top - outer.bottom) / 2;
}
