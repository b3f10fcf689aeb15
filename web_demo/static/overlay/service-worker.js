// The overlay's service worker: network first, with the cached page as the fallback while the server is down.

addEventListener("install", () => skipWaiting());

addEventListener("fetch", (event) => event.respondWith(networkFirst(event.request)));

async function networkFirst(request) {
  const response = await fetch(request).catch(() => Response.error());
  return response.ok ? response : ((await caches.match(request, { ignoreSearch: true })) ?? response);
}
