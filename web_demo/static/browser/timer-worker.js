// The worker behind timers.js. Browsers do not throttle a worker's timers in a background tab.

onmessage = ({ data: [id, milliseconds] }) => setTimeout(() => postMessage(id), milliseconds);
