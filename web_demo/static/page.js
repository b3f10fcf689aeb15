// The page: what the user chooses, and what they are told.

import { placeCall } from "./call.js";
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
  say(withFaceCount("Ready. Press Start."));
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
    restart();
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
  if (file) (/^(audio|video)\//.test(file.type) ? chooseSound : choosePicture)(file);
}

function showLevel(block) {
  const peak = block.reduce((most, sample) => Math.max(most, Math.abs(sample)), 0);
  element("level").style.transform = `scaleX(${Math.sqrt(peak / 32768)})`;
}

async function start() {
  const fromFile = form.elements.voice.value === "file";
  if (!avatar) return say("Choose a picture first.", true);
  if (fromFile && !sound) return say("Choose a sound file first.", true);
  if (!isSecureContext) return say("Browsers handle sound only on localhost or HTTPS.", true);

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
    } else {
      say("Waiting for the microphone…");
      await voice.useMicrophone(() => end("The microphone was disconnected.", true));
    }
    signal.throwIfAborted();
    say("Connecting…");
    const wanted = { sampleRate: voice.sampleRate, size: Number(form.elements.size.value) };
    const { stream, send } = await placeCall(avatar.id, wanted, signal, () =>
      end("The call dropped. Press Start to reconnect.", true),
    );
    signal.throwIfAborted();
    video.srcObject = stream;
    await voice.capture((block) => {
      send(block);
      if (!signal.aborted) showLevel(block);
    });
    await video.play();
    signal.throwIfAborted();
    voice.play();
    states.add("live");
    say(withFaceCount(fromFile ? `Playing ${sound.name}.` : "Live. Say something."));
  } catch (error) {
    end(error.message, true);
  }
}

function stop(text = "", problem = false) {
  call.abort();
  call = null;
  video.srcObject = null;
  states.remove("calling", "live");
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
  const input = Object.assign(document.createElement("input"), { type: "radio", name: "size" });
  Object.assign(input, { value: size, checked: size === settings.size });
  const label = document.createElement("label");
  label.append(input, String(size));
  element("sizes").append(label);
}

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
  } else {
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
    if (settings.avatar) showAvatar(settings.avatar);
    else say("A photo taken from the front works best.");
  },
  (error) => say(error.message, true),
);
