// Changes to labels. Each is in the browser's storage until the server has it, so no failure or reload loses one.
import { $, count, make, pressable } from "./page.js";
import { request } from "./review-parts.js";

const PREFIX = "label ", AGAIN_MS = 2000, IDS_A_REQUEST = 200;
const FRESH_MS = 120000; // an older change could overwrite a newer one from elsewhere, so it waits for the user

export function saver(onSaved) {
  // Each is { key, dataset, ids, change, at }, with `error` once it has failed, and `held` if only the user may retry.
  const queue = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX)).sort().map((key) => JSON.parse(localStorage.getItem(key)));
  let dataset, sending = false, timer, made = 0, drawn;
  const mine = () => queue.filter((each) => each.dataset === dataset);
  const store = (each) => localStorage.setItem(each.key, JSON.stringify(each));

  function forget(each) {
    if (queue.includes(each)) queue.splice(queue.indexOf(each), 1);
    localStorage.removeItem(each.key);
  }

  function draw() {
    const failed = mine().filter((each) => each.error), state = JSON.stringify(failed);
    $("unsaved").hidden = !failed.length;
    $("saving").hidden = mine().length === failed.length;
    if (state === drawn) return;
    drawn = state;
    const said = ({ ids, change }) => `${ids.length > 1 ? count(ids.length, "episode") : ids[0]}: ${Object.entries(change).map(([name, value]) => `${name} ${JSON.stringify(value)}`).join(", ")}`;
    const all = (act) => () => (failed.forEach(act), send());
    $("unsaved").replaceChildren(
      make("ul", "", ...failed.map((each) => make("li", "", `${said(each)} is not saved. ${each.error}`))),
      pressable("Try again", all((each) => store(Object.assign(each, { held: false, at: Date.now() })))),
      pressable("Give up", all(forget)),
    );
  }

  async function send() {
    clearTimeout(timer);
    draw();
    if (sending) return;
    sending = true;
    for (let each; (each = mine().find((one) => !one.held)); draw()) {
      if (Date.now() - each.at > FRESH_MS) {
        store(Object.assign(each, { held: true, error: each.error ?? "The page was closed first." }));
        continue;
      }
      try {
        const body = JSON.stringify({ dataset, ids: each.ids, change: each.change });
        const labels = await (await request("/api/review/labels", { method: "POST", headers: { "Content-Type": "application/json" }, body })).json();
        forget(each);
        onSaved(labels);
      } catch (error) {
        for (const one of error.passing ? mine().filter((one) => !one.held) : [each].filter((one) => queue.includes(one))) {
          store(Object.assign(one, { error: error.message, held: !error.passing }));
        }
        if (!error.passing) continue;
        timer = setTimeout(send, AGAIN_MS);
        break;
      }
    }
    sending = false;
    draw();
  }

  // A new change takes the place of a failed one to the same field, which must not come back over it later.
  function save(ids, change) {
    for (const old of mine().filter((each) => each.held && Object.keys(each.change).every((name) => name in change))) {
      old.ids = old.ids.filter((id) => !ids.includes(id));
      old.ids.length ? store(old) : forget(old);
    }
    for (let first = 0; first < ids.length; first += IDS_A_REQUEST) {
      const key = `${PREFIX}${Date.now()} ${String(++made).padStart(6, "0")} ${Math.random()}`;
      queue.push({ key, dataset, ids: ids.slice(first, first + IDS_A_REQUEST), change, at: Date.now() });
      store(queue.at(-1));
    }
    send();
  }

  return {
    save,
    // What a field will be once the changes on their way have been saved, if they set it.
    intended: (id, name) => mine().findLast((each) => !each.held && name in each.change && each.ids.includes(id))?.change[name],
    use(path) {
      if (dataset === path) return;
      dataset = path;
      send();
    },
  };
}
