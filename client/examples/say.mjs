// A client with no dependencies. Saves the frames of a sentence: node say.mjs [TEXT] [URL]
// Needs espeak-ng, and Node 22 or, on Node 20, the flag --experimental-websocket.
import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";

const [text = "Hello! I am your avatar.", url = "ws://127.0.0.1:8080"] = process.argv.slice(2);
const wav = execFileSync("espeak-ng", ["--stdout"], { input: text });
mkdirSync("frames", { recursive: true });

const socket = new WebSocket(`${url}/calls`);
socket.binaryType = "arraybuffer";

function send(message, payload) {
  if (!payload) return socket.send(JSON.stringify(message));
  const json = Buffer.from(JSON.stringify(message));
  const length = Buffer.alloc(4);
  length.writeUInt32LE(json.length);
  socket.send(Buffer.concat([length, json, payload]));
}

function read(data) {
  if (typeof data === "string") return [JSON.parse(data)];
  const bytes = Buffer.from(data);
  const stop = 4 + bytes.readUInt32LE();
  return [JSON.parse(bytes.subarray(4, stop)), bytes.subarray(stop)];
}

function fail(reason) {
  console.error(reason);
  process.exit(1);
}

socket.onerror = () => fail(`${url}: is lipflap serve running there?`);
socket.onopen = () => send({ type: "start", version: 1, alpha: false, settings: { size: 512 } });
socket.onmessage = ({ data }) => {
  const [message, payload] = read(data);
  if (message.type === "started") {
    send({ type: "audio", rate: wav.readUInt32LE(24) }, wav.subarray(44));
    send({ type: "end" });
  } else if (message.type === "frame") {
    // In the payload, the JPEG follows its 40 ms of audio.
    writeFileSync(`frames/${message.index}.jpg`, payload.subarray(message.audioBytes));
  } else if (message.type === "played") {
    console.log("Wrote frames/");
    socket.close();
  } else if (message.type === "error") {
    fail(message.message);
  }
};
