// Requests to the server, which are made for one reader at one site.

// `overview` holds the site's classes and counts, as the server last gave them.
export const session = { sites: [], site: 0, reader: "", overview: null };

const STOPPED =
  "server has stopped. What was saved is safe. Start feal annotate again, and open its new address.";

// Gives the reply's JSON, or throws an error whose message is for the reader.
export async function call(path, { method = "GET", body, query = {} } = {}) {
  const given = Object.entries({ reader: session.reader, ...query }).filter(
    ([, value]) => value !== undefined,
  );
  const content = body && { headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`${path}?${new URLSearchParams(given)}`, { method, ...content }).catch(
    () => null,
  );
  if (!response || response.status === 403) throw new Error(`${body ? "Not saved: the" : "The"} ${STOPPED}`);
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({}));
  const reason = typeof detail === "string" ? detail : `The server answered ${response.status}.`;
  throw new Error(body ? `Not saved. ${reason}` : reason);
}

export const post = (path, options) => call(path, { method: "POST", ...options });
export const atSite = (path, site = session.site) => `sites/${site}/${path}`;
export const atSample = (ticket) => atSite(`samples/${ticket}`);
export const overviews = () => Promise.all(session.sites.map((_, site) => call(atSite("queue", site))));
