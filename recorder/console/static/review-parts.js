export const episodeUrl = (id) => `/api/review/episodes/${encodeURIComponent(id)}`;

// Throws an error that is worded for the page. It is `passing` if trying again may help.
export async function request(url, options = {}) {
  const response = await fetch(url, { ...options, signal: AbortSignal.timeout(20000) }).catch(() => {
    throw Object.assign(new Error("No connection to the recorder."), { passing: true });
  });
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Error(isJson ? (await response.json()).error : await response.text());
}

export const getJson = async (url) => (await request(url)).json();

// Why an export would leave this episode out by default, or "" if it would not.
export function whyUntrained({ status, excluded, outcome, lacks, driven, unmoved, untracked }) {
  if (status !== "complete") return `it is ${status}`;
  if (excluded) return "it is excluded";
  if (outcome === "failure") return "it is a failure";
  if (driven) return `it was ${driven}`;
  if (unmoved) return "the clutch had let go, and nothing moved";
  if (untracked) return "its tracking was lost";
  return lacks.length ? `it lacks ${lacks.join(", ")}, unless the export leaves that out` : "";
}

export function number(value, isWhole = false) {
  if (value === null) return "NaN";
  if (isWhole) return `${Math.round(value)}`;
  return Math.abs(value) >= 1e5 ? value.toExponential(3) : (+value.toFixed(4) + 0).toFixed(Math.abs(value) >= 100 ? 1 : 4);
}
