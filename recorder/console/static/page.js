// What both pages need: making elements, and reading keys and fingers.
export const $ = (id) => document.getElementById(id);
export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

// Strings become text nodes, so nothing that a user typed is ever read as HTML.
export function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className: className ?? "" });
  element.append(...children);
  return element;
}

export const pressable = (text, onclick) => Object.assign(make("button", "", text), { onclick, type: "button" });

export function notice(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
  $(id).hidden = !text;
}

// A Latin layout goes by its letters. Any other goes by where those letters are on a US keyboard.
export function keyOf({ key = "", code = "" }) {
  const place = /^Key([A-Z])$/.exec(code)?.[1];
  const isForeign = ["Dead", "Process", "Unidentified"].includes(key) || /[^\x00-\x7f]/.test(key);
  return (place && isForeign ? place : key).toLowerCase();
}

export const isTyping = ({ target }) => target.matches?.("textarea, select, input:not([type=range], [type=checkbox])");

// Space belongs to whatever the keyboard has reached with Tab. A click leaves the focus on nothing.
export const pressesControl = (event) => event.key === " " && event.target.matches?.("button, summary, [type=checkbox]");
const leave = ({ target }) => target.closest?.("button, summary, [type=checkbox]")?.blur();
addEventListener("click", (event) => event.detail && leave(event), true);

// Browsers make no click of a tap while another finger is down, so each button gets its own.
const touched = new Map();
const buttonAt = (target) => target?.closest?.("button:enabled");
addEventListener("pointerdown", (event) => event.pointerType === "touch" && touched.set(event.pointerId, buttonAt(event.target)));
addEventListener("pointercancel", (event) => touched.delete(event.pointerId));
addEventListener("pointerup", (event) => {
  const button = touched.get(event.pointerId);
  touched.delete(event.pointerId);
  if (!button || button !== buttonAt(document.elementFromPoint(event.clientX, event.clientY))) return;
  document.activeElement?.blur();
  button.click();
});
addEventListener("touchend", (event) => event.target.closest?.("button") && event.cancelable && event.preventDefault(), { passive: false });
