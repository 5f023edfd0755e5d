// The stages of the open episode: their names, and the marks at which they begin.
import { $, make, pressable } from "./page.js";

let shown = null, drawn;

function change(fields) {
  Object.assign(shown, fields);
  shown.save(fields);
  draw();
}

const setMarks = (marks) => change({ marks: marks.sort((a, b) => a - b) });

function addMark() {
  const step = shown?.step();
  if (shown?.marks && shown.save && step > 0 && !shown.marks.includes(step)) setMarks([...shown.marks, step]);
}

function line(stage) {
  const { marks, stages, save, seek, step } = shown, start = marks[stage - 1] ?? 0, others = marks.toSpliced(stage - 1, 1);
  const name = Object.assign(make("input"), { value: stages[stage] ?? "", maxLength: 200, placeholder: `stage ${stage}`, ariaLabel: `Name of stage ${stage}`, disabled: !save });
  const owner = shown;
  name.onchange = () => {
    const names = Array.from({ length: Math.max(owner.stages.length, stage + 1) }, (_, at) => (at === stage ? name.value : (owner.stages[at] ?? "")));
    owner.save({ stages: (owner.stages = names) });
  };
  const edits = stage && save ? [pressable("Move here", () => setMarks([...others, step()])), pressable("Remove", () => setMarks(others))] : [];
  return make("li", "", name, pressable(`from ${start}`, () => seek(start)), ...edits);
}

function draw() {
  $("stage-panel").hidden = !shown?.marks;
  $("add-mark").disabled = !shown?.save;
  const state = JSON.stringify([shown?.id, shown?.marks, shown?.stages]);
  if (!shown?.marks || state === drawn) return;
  drawn = state;
  $("stages").replaceChildren(...[0, ...shown.marks.slice(0, 99)].map((_, stage) => line(stage)));
}

// `next` is null, or { id, marks, stages, save, seek, step }. With no `save` it is read-only.
export function showStages(next) {
  if (next && shown?.id === next.id) {
    if (!$("stages").contains(document.activeElement)) Object.assign(shown, next);
  } else (shown = next), (drawn = null);
  draw();
}

$("add-mark").onclick = addMark;
