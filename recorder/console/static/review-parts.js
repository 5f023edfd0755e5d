export const $ = (id) => document.getElementById(id);
export const episodeUrl = (id) => `/api/review/episodes/${encodeURIComponent(id)}`;

export function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

export function notice(id, text) {
  Object.assign($(id), { textContent: text, hidden: !text });
}

// Throws an error that is worded for the page.
export async function request(url, options = {}) {
  const response = await fetch(url, { ...options, signal: AbortSignal.timeout(20000) }).catch(() => {
    throw new Error("No connection to the recorder.");
  });
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Error(isJson ? (await response.json()).error : await response.text());
}
