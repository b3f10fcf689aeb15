// The page: what the user chooses, and what they are told.

import { placeCall } from "./call.js";
import { Camera } from "./camera.js";
import { addChoice } from "./choices.js";
import { edit } from "./editor.js";
import { ask } from "./server.js";
import { Voice } from "./voice.js";

const element = (id) => document.getElementById(id);
const form = element("controls");
const video = element("video");
const states = document.body.classList;

let settings;
let avatar = null;
let sound = null;
let upload = Promise.resolve();
let call = null; // an AbortController while a call is being made or is up

function say(text, problem = false) {
  element("message").textContent = text;
  element("message").classList.toggle("problem", problem);
}

function withFaceCount(text) {
  return avatar.faces > 1 ? `Found ${avatar.faces} faces and took the largest. ${text}` : text;
}

function showAvatar(chosen) {
  avatar = chosen;
  element("picture-name").textContent = avatar.name;
  element("preview").src = `avatars/${avatar.id}/preview`;
  element("preview").hidden = false;
  element("invitation").hidden = true;
  element("adjust").hidden = false;
  for (const input of element("gallery").querySelectorAll("input")) {
    input.checked = input.value === avatar.id;
  }
  const placed = avatar.found ? "Ready. Press Start." : "No face was found. Place its landmarks.";
  say(withFaceCount(placed));
  restart();
  if (avatar.unsure) adjust();
}

async function adjust() {
  try {
    const edited = await edit(avatar);
    if (edited) showAvatar(edited);
  } catch (error) {
    say(error.message, true);
  }
}

async function uploadPicture(file) {
  if (file.size > settings.maxUploadBytes) {
    return say(`${file.name}: over the limit of ${settings.maxUploadBytes / 1e6} MB`, true);
  }
  say("Finding the face…");
  states.add("analysing");
  try {
    const query = new URLSearchParams({ name: file.name });
    showAvatar(await ask(`avatars?${query}`, { method: "POST", body: file }));
  } catch (error) {
    say(error.message, true);
  } finally {
    states.remove("analysing");
  }
}

function choosePicture(file) {
  upload = upload.then(() => uploadPicture(file)); // in turn, so that the last one chosen wins
}

function chooseSound(file) {
  sound = file;
  element("sound-name").textContent = file.name;
  form.elements.voice.value = "file";
  element("sound-row").hidden = false;
  restart();
}

function chooseAny(file) {
  if (file && !element("editor").open) (/^(audio|video)\//.test(file.type) ? chooseSound : choosePicture)(file);
}

function showLevel(block) {
  const peak = block.reduce((most, sample) => Math.max(most, Math.abs(sample)), 0);
  element("level").style.transform = `scaleX(${Math.sqrt(peak / 32768)})`;
}

async function start() {
  const driver = form.elements.driver.value;
  const fromFile = driver !== "camera" && form.elements.voice.value === "file";
  if (!avatar) return say("Choose a picture first.", true);
  if (fromFile && !sound) return say("Choose a sound file first.", true);
  if (!isSecureContext) return say("Browsers give sound and video only to localhost or HTTPS.", true);

  call = new AbortController();
  const { signal } = call;
  const end = (text, problem) => signal.aborted || stop(text, problem);
  states.add("calling");
  element("start").textContent = "Stop";
  try {
    const voice = new Voice(signal);
    if (fromFile) {
      say("Reading the sound…");
      // The wait lets the delayed sound finish and the mouth close.
      await voice.useFile(sound, () => setTimeout(end, 700, "The sound file has finished."));
    } else if (driver !== "camera") {
      say("Waiting for the microphone…");
      await voice.useMicrophone(() => end("The microphone was disconnected.", true));
    }
    const webcam = driver === "voice" ? null : new Camera(signal);
    if (webcam) say("Waiting for the webcam…");
    await webcam?.open(() => end("The webcam was disconnected.", true));
    signal.throwIfAborted();
    say("Connecting…");
    const size = Number(form.elements.size.value);
    const wanted = { sampleRate: voice.sampleRate, size, driver };
    const { stream, send, camera } = await placeCall(avatar.id, wanted, signal, () =>
      end("The call dropped. Press Start to reconnect.", true),
    );
    signal.throwIfAborted();
    video.srcObject = stream;
    webcam?.sendTo(camera, (seen) => states.toggle("faceless", !seen && !signal.aborted));
    if (driver !== "camera") {
      await voice.capture((block) => {
        send(block);
        if (!signal.aborted) showLevel(block);
      });
    }
    await video.play();
    signal.throwIfAborted();
    voice.play();
    states.add("live");
    const live = webcam ? "Live. Your head moves from where it is now." : "Live. Say something.";
    say(withFaceCount(fromFile ? `Playing ${sound.name}.` : live));
  } catch (error) {
    end(error.message, true);
  }
}

function stop(text = "", problem = false) {
  call.abort();
  call = null;
  video.srcObject = null;
  states.remove("calling", "live", "faceless");
  element("start").textContent = "Start";
  showLevel([]);
  say(text, problem);
}

function restart() {
  if (!call) return;
  stop();
  start();
}

function addSize(size) {
  addChoice(element("sizes"), "size", size, String(size)).checked = size === settings.size;
}

function addCharacter({ id, name }) {
  const face = Object.assign(new Image(), { src: `avatars/${id}/preview`, alt: name });
  addChoice(element("gallery"), "character", id, face).title = name;
}

element("adjust").addEventListener("click", adjust);

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (call) return stop("Stopped.");
  await upload;
  if (!call) start();
});

form.addEventListener("change", ({ target }) => {
  if (target.type === "file") {
    const [file] = target.files;
    if (file) (target.id === "sound" ? chooseSound : choosePicture)(file);
    target.value = ""; // so that the same file can be chosen again
  } else if (target.name === "character") {
    showAvatar(settings.gallery.find(({ id }) => id === target.value));
  } else {
    element("voice").hidden = form.elements.driver.value === "camera";
    element("sound-row").hidden = form.elements.voice.value !== "file";
    restart();
  }
});

addEventListener("paste", (event) => chooseAny(event.clipboardData.files[0]));
addEventListener("dragleave", () => states.remove("dragging"));
addEventListener("dragover", (event) => {
  event.preventDefault();
  states.add("dragging");
});
addEventListener("drop", (event) => {
  event.preventDefault();
  states.remove("dragging");
  chooseAny(event.dataTransfer.files[0]);
});
addEventListener("pagehide", () => call && stop());

upload = ask("settings").then(
  (given) => {
    settings = given;
    settings.sizes.forEach(addSize);
    settings.gallery.forEach(addCharacter);
    if (settings.avatar) showAvatar(settings.avatar);
    else say("A face seen from the front works best.");
  },
  (error) => say(error.message, true),
);
