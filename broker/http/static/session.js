// Calls the console's API as the user who has logged in.

/** Use this in place of `fetch` for every address under `api/`. It gives the same Response. */
export function call(url, options = {}) {
  return fetch(url, options);
}

/** Sends an action's JSON, and gives the Response. */
export function post(url, body, options = {}) {
  const headers = { "Content-Type": "application/json" };
  return call(url, { ...options, method: "POST", headers, body: JSON.stringify(body) });
}

/** The `href` of a link that downloads an address under `api/`. */
export function downloadAddress(url) {
  return url;
}
