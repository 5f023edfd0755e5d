// Changes to labels. Each is in the browser's storage until the server has it, so no failure or reload loses one.
import { $, count, make } from "./page.js";
import { request } from "./review-parts.js";
import { released } from "./review-pointer.js";

const PREFIX = "label ", AGAIN_MS = 2000, IDS_A_REQUEST = 200;
const FRESH_MS = 120000; // an older change could overwrite a newer one from elsewhere, so it waits for the user
const STALE = "It was changed elsewhere meanwhile, and the page now shows that.";
const DONE = "done", MOST_DONE = 100, MOST_DONE_LETTERS = 1e6; // in the tab's storage: what can be undone

const wording = (name, value) => (name === "excluded" ? (value ? "excluded" : "restored") : `${name} ${value === null ? "none" : JSON.stringify(value)}`);
const said = (n, id, change) => `${n > 1 ? count(n, "episode") : id}: ${Object.entries(change).map((field) => wording(...field)).join(", ")}`;

// `onSaved` gets the server's answer by id, which is {} after a refusal, and the request.
// `onUndo` gets what is being undone, and its ids.
export function saver(onSaved, onUndo) {
  // Each is { key, dataset, ids, change, seen, action, at }, with `error` once it has failed, and `held` if only the
  // user may retry. The requests of one press share an `action`, and those of an undo have none.
  const queue = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX)).sort().map((key) => JSON.parse(localStorage.getItem(key)));
  let dataset, sending = false, timer, made = 0, drawn, undosWanted = 0;
  const done = JSON.parse(sessionStorage.getItem(DONE) ?? "[]"); // each is { dataset, action, change, undos: { id: { change, seen } } }
  const lastDone = () => done.findLast((each) => each.dataset === dataset);
  const saidOf = ({ undos, change }) => said(Object.keys(undos).length, Object.keys(undos)[0], change);
  const failures = () => mine().filter((each) => each.error);
  const mine = () => queue.filter((each) => each.dataset === dataset);
  const store = (each) => localStorage.setItem(each.key, JSON.stringify(each));

  function forget(each) {
    if (queue.includes(each)) queue.splice(queue.indexOf(each), 1);
    localStorage.removeItem(each.key);
  }

  function keepDone() {
    while (done.length > MOST_DONE || (done.length > 1 && JSON.stringify(done).length > MOST_DONE_LETTERS)) done.shift();
    try {
      sessionStorage.setItem(DONE, JSON.stringify(done));
    } catch {
      sessionStorage.removeItem(DONE); // too large to outlast a reload, though it can be undone until then
    }
  }

  function remember({ action, change }, answers) {
    const undos = Object.entries(answers).filter(([, { undo }]) => undo).map(([id, { undo }]) => [id, undo]);
    if (!action || !undos.length) return;
    if (done.at(-1)?.action !== action) done.push({ dataset, action, change, undos: {} });
    Object.assign(done.at(-1).undos, Object.fromEntries(undos));
    keepDone();
  }

  // An undo is one more edit, of the fields that the last one changed.
  function undoLast() {
    const last = lastDone(), groups = new Map();
    if (!last) return;
    done.splice(done.indexOf(last), 1);
    keepDone();
    for (const [id, undo] of Object.entries(last.undos)) {
      const key = JSON.stringify(undo);
      (groups.get(key) ?? groups.set(key, []).get(key)).push(id);
    }
    for (const [key, ids] of groups) enqueue(ids, JSON.parse(key));
    onUndo(saidOf(last), Object.keys(last.undos));
  }

  function draw() {
    const failed = failures(), state = JSON.stringify(failed);
    $("unsaved").hidden = !failed.length;
    $("saving").hidden = mine().length === failed.length;
    $("try-again").hidden = failed.every((each) => each.error === STALE);
    $("undo").ariaDisabled = !lastDone() && !mine().some((each) => each.action && !each.error);
    $("undo").title = lastDone() ? `Undo ${saidOf(lastDone())}` : "There is nothing to undo.";
    if (state === drawn) return;
    drawn = state;
    $("failed").replaceChildren(...failed.map(({ ids, change, error }) => make("li", "", `${said(ids.length, ids[0], change)} is not saved. ${error}`)));
  }

  // An undo waits for the saves before it, or it would undo the wrong one.
  function next() {
    const find = () => mine().find((one) => !one.held);
    for (; undosWanted && !find(); undosWanted--) undoLast();
    return find();
  }

  async function send() {
    clearTimeout(timer);
    draw();
    if (sending) return;
    sending = true;
    for (let each; (each = next()); draw()) {
      if (Date.now() - each.at > FRESH_MS) {
        store(Object.assign(each, { held: true, error: each.error ?? "The page was closed first." }));
        continue;
      }
      try {
        const body = JSON.stringify({ dataset, ids: each.ids, change: each.change, seen: each.seen });
        const answers = await (await request("/api/review/labels", { method: "POST", headers: { "Content-Type": "application/json" }, body })).json();
        await released();
        const stale = each.ids.filter((id) => answers[id].stale);
        if (stale.length) store(Object.assign(each, { ids: stale, error: STALE, held: true })), (undosWanted = 0);
        else forget(each);
        remember(each, answers);
        onSaved(answers, each);
      } catch (error) {
        await released();
        undosWanted = 0;
        for (const one of error.passing ? mine().filter((one) => !one.held) : [each].filter((one) => queue.includes(one))) {
          store(Object.assign(one, { error: error.message, held: !error.passing }));
        }
        if (!error.passing) {
          onSaved({}, each);
          continue;
        }
        timer = setTimeout(send, AGAIN_MS);
        break;
      }
    }
    sending = false;
    draw();
  }

  const newKey = () => `${PREFIX}${Date.now()} ${String(++made).padStart(6, "0")} ${Math.random()}`;

  function enqueue(ids, fields) {
    for (let first = 0; first < ids.length; first += IDS_A_REQUEST) {
      queue.push({ key: newKey(), dataset, ids: ids.slice(first, first + IDS_A_REQUEST), ...fields, at: Date.now() });
      store(queue.at(-1));
    }
  }

  // A new change takes the place of a failed one to the same field, which must not come back over it later.
  function save(ids, change, seen) {
    for (const old of mine().filter((each) => each.held && Object.keys(each.change).every((name) => name in change))) {
      old.ids = old.ids.filter((id) => !ids.includes(id));
      old.ids.length ? store(old) : forget(old);
    }
    enqueue(ids, { change, seen, action: newKey() });
    send();
  }

  $("undo").onclick = () => (undosWanted++, send());
  $("try-again").onclick = () => (failures().forEach((each) => store(Object.assign(each, { held: false, at: Date.now() }))), send());
  $("give-up").onclick = () => {
    for (const each of failures()) forget(each), onSaved({}, each);
    send();
  };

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
