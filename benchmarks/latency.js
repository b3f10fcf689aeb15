// Loaded into the page before its own scripts. It watches, and changes nothing.

const probe = (window.latencyProbe = { heard: [], sent: [], shown: [] });

// Sound as it enters the page, read from a copy of the microphone's track.
const getUserMedia = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
navigator.mediaDevices.getUserMedia = async (constraints) => {
  const stream = await getUserMedia(constraints);
  const track = stream.getAudioTracks()[0].clone();
  const write = (data) => {
    const time = performance.now();
    const samples = new Float32Array(data.numberOfFrames);
    data.copyTo(samples, { planeIndex: 0, format: "f32-planar" });
    probe.heardRate = data.sampleRate;
    probe.heard.push({ time, samples });
    data.close();
  };
  const processor = new MediaStreamTrackProcessor({ track, maxBufferSize: 1000 });
  processor.readable.pipeTo(new WritableStream({ write }));
  return stream;
};

// The n-th block that goes up is the sound of frame n.
const send = RTCDataChannel.prototype.send;
RTCDataChannel.prototype.send = function (samples) {
  send.call(this, samples);
  probe.sent.push({ time: performance.now(), samples });
};

// Each frame's number, read from the bars along its top edge when it is put on the screen.
probe.watch = (bits, barHeight) => {
  const video = document.querySelector("video");
  const width = video.videoWidth;
  const canvas = new OffscreenCanvas(width, 1).getContext("2d", { willReadFrequently: true });
  const onFrame = (now, { expectedDisplayTime }) => {
    video.requestVideoFrameCallback(onFrame);
    canvas.drawImage(video, 0, -barHeight / 2);
    const { data } = canvas.getImageData(0, 0, width, 1);
    let index = 0;
    for (let bit = 0; bit < bits; bit++) {
      if (data[4 * Math.floor(((bit + 0.5) * width) / bits)] > 127) index += 2 ** bit;
    }
    probe.shown.push([index, Math.max(now, expectedDisplayTime)]);
  };
  video.requestVideoFrameCallback(onFrame);
};

probe.report = () => {
  const packed = ({ time, samples }) => [
    time,
    btoa(String.fromCharCode(...new Uint8Array(samples.buffer))),
  ];
  const { heardRate, shown } = probe;
  return { heardRate, shown, heard: probe.heard.map(packed), sent: probe.sent.map(packed) };
};
