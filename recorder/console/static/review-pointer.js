// What the pointer is in the middle of: a press that a refresh must wait for, or a double click.
const LONGEST_PRESS_MS = 5000; // so that a resting palm does not stop the page
const CLICK_MS = 50; // a tap's click comes a little after the finger lifts
const DOUBLE_MS = 500, DOUBLE_PX = 24;
const down = new Set();
let last = null, isSecond = false, busyUntilMs = 0;

addEventListener("pointerdown", ({ pointerId, target, clientX, clientY, timeStamp }) => {
  isSecond = last !== null && timeStamp - last.timeStamp < DOUBLE_MS && Math.hypot(clientX - last.clientX, clientY - last.clientY) < DOUBLE_PX;
  last = { clientX, clientY, timeStamp };
  if (target.matches("#scrubber, select")) return; // the plots follow the one, and the other's menu hides the release
  down.add(pointerId);
  busyUntilMs = performance.now() + LONGEST_PRESS_MS;
}, true);
for (const type of ["pointerup", "pointercancel"]) {
  addEventListener(type, ({ pointerId }) => down.delete(pointerId) && !down.size && (busyUntilMs = performance.now() + CLICK_MS), true);
}
addEventListener("keydown", () => (isSecond = false), true);

export async function released() {
  while (performance.now() < busyUntilMs) await new Promise((done) => setTimeout(done, CLICK_MS / 2));
  down.clear();
}

// For a button whose first click changes what a second one would do.
export const single = (act) => () => isSecond || act();
