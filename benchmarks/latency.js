// Loaded into the page before its own scripts. The probe only observes.

const probe = (window.latencyProbe = { captured: [], sent: [], shown: [], estimates: [] });

// Audio as it enters the page, read from a copy of the microphone's track.
const getUserMedia = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
navigator.mediaDevices.getUserMedia = async (constraints) => {
  const stream = await getUserMedia(constraints);
  const track = stream.getAudioTracks()[0].clone();
  const write = (data) => {
    const time = performance.now();
    const samples = new Float32Array(data.numberOfFrames);
    data.copyTo(samples, { planeIndex: 0, format: "f32-planar" });
    probe.capturedRate = data.sampleRate;
    probe.captured.push({ time, samples });
    data.close();
  };
  const processor = new MediaStreamTrackProcessor({ track, maxBufferSize: 1000 });
  processor.readable.pipeTo(new WritableStream({ write }));
  return stream;
};

// The audio blocks that are sent, on a data channel or a WebSocket.
for (const { prototype } of [RTCDataChannel, WebSocket]) {
  const { send } = prototype;
  prototype.send = function (data) {
    send.call(this, data);
    if (typeof data === "string") return;
    const samples = data.slice(4 + new DataView(data.buffer).getUint32(0, true));
    probe.sent.push({ time: performance.now(), samples });
  };
}

// Returns a function that reads a frame's number from the barcode along its top edge.
function barcodeReader(source, width, bits, barHeight) {
  const canvas = new OffscreenCanvas(width, 1).getContext("2d", { willReadFrequently: true });
  return () => {
    canvas.drawImage(source, 0, -barHeight / 2);
    const { data } = canvas.getImageData(0, 0, width, 1);
    let index = 0;
    for (let bit = 0; bit < bits; bit++) {
      if (data[4 * Math.floor(((bit + 0.5) * width) / bits)] > 127) index += 2 ** bit;
    }
    return index;
  };
}

// The number on the overlay's canvas, each time that the browser composites the page.
probe.watchOverlay = (bits, barHeight) => {
  const canvas = document.querySelector("canvas");
  const read = barcodeReader(canvas, canvas.width, bits, barHeight);
  const { drawImage } = CanvasRenderingContext2D.prototype;
  CanvasRenderingContext2D.prototype.drawImage = function (...args) {
    drawImage.apply(this, args);
    requestAnimationFrame(() => probe.shown.push([read(), performance.timeOrigin + performance.now()]));
  };
};

// The number in the studio's video, when each frame is put on the screen.
probe.watch = (bits, barHeight) => {
  const video = document.querySelector("video");
  const read = barcodeReader(video, video.videoWidth, bits, barHeight);
  const onFrame = (now, { expectedDisplayTime }) => {
    video.requestVideoFrameCallback(onFrame);
    probe.shown.push([read(), Math.max(now, expectedDisplayTime)]);
  };
  video.requestVideoFrameCallback(onFrame);
  const stats = document.getElementById("stats");
  const logEstimate = () => probe.estimates.push(Number(stats.textContent.match(/(\d+) ms/)[1]));
  new MutationObserver(logEstimate).observe(stats, { childList: true });
};

probe.report = () => {
  const encode = ({ time, samples }) => [
    time,
    btoa(String.fromCharCode(...new Uint8Array(samples.buffer))),
  ];
  const { capturedRate, shown, estimates } = probe;
  return { capturedRate, shown, estimates, captured: probe.captured.map(encode), sent: probe.sent.map(encode) };
};
