// The task, the operator and the dataset, which say what the takes are and where they go.
import { $, make, pressable } from "./page.js";

const PAUSE_MS = 300, AGAIN_MS = 1000, SAME_EDIT_MS = 2000;

export function describer(link, report) {
  const unsaved = new Map(); // by field: its text, with the take and the dataset that it was typed during
  let status = {}, timer, last = {}, saving = Promise.resolve();

  // Text is saved as it is typed, since a pedal may start or end a take while the field still has the focus.
  function flush() {
    clearTimeout(timer);
    return (saving = saving.then(async () => {
      for (const [name, typed] of [...unsaved]) {
        const answer = typed.dataset === status.dataset ? await link.ask("set", { [name]: typed.text, episode: typed.episode }) : {};
        if (answer.refusal) report({ refusal: `The ${name} is not saved yet. ${answer.refusal}` });
        if (answer.refusal) timer = setTimeout(flush, AGAIN_MS * (answer.lost ? 1 : 8));
        else if (unsaved.get(name) === typed) unsaved.delete(name);
      }
    }));
  }

  for (const name of ["task", "operator"]) {
    $(name).oninput = () => {
      // Typing that runs past the end of a take still corrects it, or it would keep half a word.
      const goesOn = last.name === name && performance.now() - last.at < SAME_EDIT_MS;
      const episode = (status.episode?.saving ? undefined : status.episode?.id) ?? (goesOn ? last.episode : undefined);
      last = { name, episode, at: performance.now() };
      unsaved.set(name, { text: $(name).value.toWellFormed?.() ?? $(name).value, episode, dataset: status.dataset });
      clearTimeout(timer);
      timer = setTimeout(flush, PAUSE_MS);
    };
    $(name).onchange = () => ((last = {}), flush());
  }

  $("dataset").onclick = async () => {
    $("opener").hidden = !$("opener").hidden;
    $("dataset-name").focus();
    const { names = [] } = await fetch("/api/datasets").then((response) => response.json(), () => ({}));
    $("dataset-names").replaceChildren(...names.map((name) => make("option", "", name)));
  };
  $("opener").onsubmit = (event) => (event.preventDefault(), open($("dataset-name").value));

  async function open(dataset, fields) {
    await flush();
    const answer = await link.ask("open", { dataset, ...fields });
    if (answer.question) return askAbout(dataset, answer.question);
    report(answer);
    if (answer.refusal) return;
    $("opener").hidden = true;
    $("opener").reset();
  }

  // Only its own button agrees, so that a second Enter cannot make a dataset of a typo.
  function askAbout(dataset, { text, near }) {
    const meant = near ? [pressable(`Open "${near}"`, () => open(near))] : [];
    report({ refusal: `${text} `, stays: true }, ...meant, pressable("Make it", () => open(dataset, { new: true })), pressable("Cancel", () => report({})));
  }

  function show(next) {
    status = next;
    for (const name of ["task", "operator"]) {
      $(name).disabled = Boolean(status.evaluation);
      if (status.evaluation) unsaved.delete(name);
      if (status.evaluation) $(name).value = status[name];
      else if (document.activeElement !== $(name) && !unsaved.has(name)) $(name).value = status[name] ?? "";
    }
    const name = status.evaluation?.home ? "Evaluation" : status.dataset.split("/").at(-1);
    if ($("dataset").textContent !== name) $("dataset").textContent = name;
    $("dataset").title = status.dataset;
    $("no-task").hidden = Boolean(status.evaluation) || status.task?.trim() !== "";
    $("task").classList.toggle("missing", !$("no-task").hidden);
  }

  return { show, flush, isSaved: () => !unsaved.size };
}
