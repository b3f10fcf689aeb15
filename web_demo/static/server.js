// Requests to the lipflap server.

/** The reply. A failure is thrown as an Error whose message is fit to show. */
export async function request(path, options) {
  let response;
  try {
    response = await fetch(path, options);
  } catch {
    throw new Error("The server cannot be reached. Is lipflap serve still running?");
  }
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** The reply's JSON. */
export async function ask(path, options) {
  return (await request(path, options)).json();
}
