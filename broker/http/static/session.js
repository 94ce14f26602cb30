// The page's half of a session. The other half is a cookie, which the browser also sends to other
// ports of this host. This key is kept for this origin alone, and the broker wants both.

const ITEM = `klamm session of ${new URL(".", location).pathname}`;

function storedKey() {
  try {
    return localStorage.getItem(ITEM);
  } catch {
    return null; // a browser that blocks storage can still use a console without a login
  }
}

const key = storedKey();

export const hasSession = key != null;

/** Keep a new key, or with null none. Loading anew leaves nothing of the last user in memory. */
export function changeSession(fresh) {
  if (fresh == null) localStorage.removeItem(ITEM);
  else localStorage.setItem(ITEM, fresh);
  location.reload();
}

/** Like `fetch`, in this session. If that has ended, the login form takes over for good. */
export async function call(url, options = {}) {
  const headers = { ...options.headers, ...(hasSession && { "Klamm-Session": key }) };
  const response = await fetch(url, { ...options, headers });
  const hasEnded = response.headers.get("WWW-Authenticate") === "Session" && url !== "api/login";
  if (!hasEnded) return response;
  dispatchEvent(new Event("unauthorized"));
  return new Promise(() => {});
}

/** The `href` of a link that downloads an address under `api/`. */
export const downloadAddress = (url) =>
  hasSession ? `${url}${url.includes("?") ? "&" : "?"}session=${encodeURIComponent(key)}` : url;

// Another tab has logged in or out.
addEventListener("storage", () => storedKey() === key || location.reload());
