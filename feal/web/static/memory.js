// The browser remembers the reader's name and site. A tab's own memory comes first. A cookie is the one store
// that outlasts a restart of the server on another port.

const KEY = "feal-annotate";
const YEAR = 365 * 24 * 60 * 60;

// A page that was started for another `annotator` does not take up what is remembered.
export function recall(annotator) {
  const cookie = document.cookie.match(`(?:^|; )${KEY}=([^;]*)`)?.[1];
  try {
    const kept = JSON.parse(sessionStorage.getItem(KEY) ?? decodeURIComponent(cookie));
    return kept.annotator === annotator ? kept : {};
  } catch {
    return {};
  }
}

export function remember(kept) {
  const text = JSON.stringify(kept);
  sessionStorage.setItem(KEY, text);
  // biome-ignore lint/suspicious/noDocumentCookie: Many browsers in use have no cookieStore.
  document.cookie = `${KEY}=${encodeURIComponent(text)}; path=/; max-age=${YEAR}; samesite=strict`;
}
