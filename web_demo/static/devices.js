// Opening the microphone or the webcam, with failures put in the user's words.

/** Resolves to a stream that is stopped when `signal` aborts. `instead` is what else would do. */
export async function openDevice(constraints, name, instead, signal, onLost) {
  let stream;
  try {
    stream = await navigator.mediaDevices.getUserMedia(constraints);
  } catch (error) {
    const reasons = {
      NotAllowedError: `The ${name} was refused. Allow it in the address bar, or use ${instead}.`,
      NotFoundError: `No ${name} was found. Plug one in, or use ${instead}.`,
    };
    throw new Error(
      reasons[error.name] ?? `The ${name} could not be opened. Another program may be using it.`,
    );
  }
  const [track] = stream.getTracks();
  if (signal.aborted) track.stop();
  signal.throwIfAborted();
  signal.addEventListener("abort", () => track.stop());
  track.onended = onLost;
  return stream;
}
