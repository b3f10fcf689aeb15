// The editor's animated preview: a short loop that the server renders again after each edit.

const FPS = 25;

export class EditPreview {
  #frames = null; // a sprite sheet: the frames stacked vertically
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
      if (this.#frames) context.drawImage(this.#frames, 0, -((frame++ * size) % this.#frames.height));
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
        const frames = await createImageBitmap(await (await reply).blob());
        this.#frames?.close();
        this.#frames = frames;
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
