// Authentication: signing in with a token from the URL or from a dialog, and signing out.

import { byId } from "../browser/dom.js";
import { notifyFailure } from "../state.js";
import { account, fetchJson, request } from "./http.js";

const dialog = byId("login");
const form = dialog.querySelector("form");
const bodyClasses = document.body.classList;
const urlToken = () => location.hash.match(/^#token=(.+)/)?.[1];
let pendingPrompt = null;
let onSignOut = () => {};

/** Resolves to the token's user. */
async function logIn(token) {
  if (!/^[!-~]+$/.test(token)) throw new Error("That is not a token.");
  const options = { method: "POST", headers: { Authorization: `Bearer ${token}` } };
  try {
    return (await fetchJson("login", options)).user;
  } catch (error) {
    throw error.status === 401 ? new Error("The server does not know that token.") : error;
  }
}

/** Removes `#token=…` from the URL, where a shared screen would show it, and signs in with it. */
export async function logInFromUrl() {
  // A link that differs only in its fragment does not reload an open page.
  addEventListener("hashchange", () => urlToken() && location.reload());
  const token = urlToken();
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  try {
    await logIn(decodeURIComponent(token));
  } catch (error) {
    await promptForToken(error.message); // The browser's cookie may be another user's.
  }
}

/** Shows the user's name, if the server has users. `endCall` may return a promise. */
export function initAccount({ user }, endCall) {
  [account.user, onSignOut] = [user, endCall];
  byId("user").textContent = user;
  byId("account").hidden = byId("overlay-privacy-note").hidden = !user;
  byId("sign-out").onclick = () => signOut().catch(notifyFailure);
}

async function signOut() {
  await onSignOut();
  await request("logout", { method: "POST" });
  location.reload();
}

/**
 * Hides the studio until the server has accepted a token, and resolves if the token is the same user's. For
 * another user the page reloads, so that none of the previous user's data remains.
 */
export function promptForToken(problem = "") {
  pendingPrompt ??= new Promise((resolve) => {
    onSignOut();
    bodyClasses.add("signed-out");
    byId("login-problem").textContent = problem;
    dialog.onclose = () => pendingPrompt && dialog.showModal();
    form.onsubmit = async (event) => {
      event.preventDefault();
      try {
        const user = await logIn(form.elements.token.value.trim());
        form.reset();
        if (account.user && user !== account.user) return location.reload();
        pendingPrompt = null;
        bodyClasses.remove("signed-out");
        dialog.close();
        resolve();
      } catch (error) {
        byId("login-problem").textContent = error.message;
      }
    };
    dialog.showModal();
  });
  return pendingPrompt;
}
