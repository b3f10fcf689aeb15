// Requests to the lipflap server.

/** The reply's JSON. A failure is thrown as an Error whose message is fit to show. */
export async function ask(path, options) {
  let response;
  try {
    response = await fetch(path, options);
  } catch {
    throw new Error("The server cannot be reached. Is lipflap serve still running?");
  }
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
