// One WebRTC call: the voice and the camera go up data channels, and the video comes down.

import { ask } from "./server.js";

const MAX_UNSENT = 32768; // bytes; past this the voice is dropped, so that lag cannot build up

// On a machine with no network, Chromium opens no socket for a page's first connection until a
// second one asks too. This is that first one.
if (!navigator.onLine) {
  const first = new RTCPeerConnection();
  first.createDataChannel("unused");
  first.setLocalDescription().then(() => setTimeout(() => first.close(), 1000));
}

/**
 * Resolves to `{ stream, send, camera }` once the call is up. It ends when `signal` aborts, and
 * `onDropped` is called if it ends in any other way.
 */
export async function placeCall(avatarId, settings, signal, onDropped) {
  // The server first listens only on the address that served the page. Some browsers will not
  // send WebRTC to loopback, and for those it opens this one call on its other addresses.
  for (const [anyAddress, patience] of [[false, 4000], [true, 10000]]) {
    signal.throwIfAborted();
    const peer = new RTCPeerConnection({ iceServers: [], bundlePolicy: "max-bundle" });
    signal.addEventListener("abort", () => peer.close());
    const { receiver } = peer.addTransceiver("video", { direction: "recvonly" });
    receiver.jitterBufferTarget = 0;
    const channel = peer.createDataChannel("voice");
    const camera = settings.driver === "voice" ? null : peer.createDataChannel("camera");

    await peer.setLocalDescription();
    const body = JSON.stringify({ ...settings, anyAddress, sdp: peer.localDescription.sdp });
    const { sdp } = await ask(`avatars/${avatarId}/calls`, { method: "POST", body, signal });
    await peer.setRemoteDescription({ type: "answer", sdp });
    if (!(await opens(channel, patience))) {
      peer.close();
      continue;
    }

    channel.onclose = onDropped;
    peer.onconnectionstatechange = () => {
      if (["disconnected", "failed"].includes(peer.connectionState)) onDropped();
    };
    const send = (block) => {
      if (channel.readyState === "open" && channel.bufferedAmount < MAX_UNSENT) channel.send(block);
    };
    return { stream: new MediaStream([receiver.track]), send, camera };
  }
  throw new Error("The video could not connect. A firewall or a VPN may be blocking WebRTC.");
}

function opens(channel, patience) {
  return new Promise((resolve) => {
    if (channel.readyState === "open") resolve(true);
    channel.onopen = () => resolve(true);
    setTimeout(resolve, patience, false);
  });
}
