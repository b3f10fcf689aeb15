// The editor's animated preview: a short loop that the server renders again after each edit.

import { FPS } from "../transport/protocol.js";

export class EditPreview {
  #spriteSheet = null; // the frames, stacked vertically
  #pending = null;
  #busy = false;
  #canvas;
  #render;
  #signal;
  #onResult;

  /** `render(landmarks)` requests the loop. `onResult` gets the server's error for the edit, or null. */
  constructor(canvas, render, size, onResult, signal) {
    [this.#canvas, this.#onResult, this.#signal] = [canvas, onResult, signal];
    this.#render = render;
    Object.assign(canvas, { width: size, height: size });
    const context = canvas.getContext("2d");
    let frame = 0;
    const timer = setInterval(() => {
      if (this.#spriteSheet) context.drawImage(this.#spriteSheet, 0, -((frame++ * size) % this.#spriteSheet.height));
    }, 1000 / FPS);
    signal.addEventListener("abort", () => clearInterval(timer));
  }

  /** One request is in flight at a time, and edits made meanwhile are coalesced into the last. */
  async show(landmarks) {
    this.#pending = landmarks;
    if (this.#busy) return;
    this.#busy = true;
    this.#canvas.ariaBusy = "true";
    let problem;
    while (this.#pending && !this.#signal.aborted) {
      const reply = this.#render(this.#pending);
      this.#pending = problem = null;
      try {
        const spriteSheet = await createImageBitmap(await (await reply).blob());
        this.#spriteSheet?.close();
        this.#spriteSheet = spriteSheet;
      } catch (error) {
        problem = error.message;
      }
    }
    this.#busy = false;
    if (this.#signal.aborted) return;
    this.#canvas.ariaBusy = "false";
    this.#onResult(problem);
  }
}
