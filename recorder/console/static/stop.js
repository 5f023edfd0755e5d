// STOP MOTION, on every page. A stop is sent again until the daemon confirms it, with an alarm meanwhile.
import { $, make, pressable } from "./page.js";
import { play } from "./sounds.js";

const PATIENCE_MS = 600, AGAIN_MS = 1000, GIVE_UP_MS = 3000;
const OWED = "stop-owed"; // in the tab's storage, so that it outlasts a reload or a change of page

export function stopper(link, onPress = () => {}) {
  let presses = 0, alarmTimer, againTimer;
  // An arm whose driver is gone may never answer, and only somebody who can see it may then end the alarm.
  const silent = make("span"), doubt = make("span", "doubt", silent, pressable("I see that it has stopped", () => (presses++, settle())));
  doubt.hidden = true;
  const words = [make("b", "", "The stop is NOT confirmed"), " Use the robot's emergency stop. This page keeps trying."];
  document.body.prepend(Object.assign(make("p", "", ...words, doubt), { id: "alarm", role: "alert", hidden: true }));

  function settle() {
    for (const timer of [alarmTimer, againTimer]) clearTimeout(timer);
    alarmTimer = undefined;
    sessionStorage.removeItem(OWED);
    $("alarm").hidden = doubt.hidden = true;
  }

  function confirmed({ result, problems = [] }, press) {
    const arms = problems.filter(({ code }) => code === "unconfirmed").map(({ device }) => device);
    if (arms.length && press === presses) {
      silent.textContent = `No answer from ${arms.join(" or ")}. `;
      doubt.hidden = false;
    }
    return result ?? Promise.reject();
  }

  function alarm() {
    $("alarm").hidden = false;
    play("fault", { always: true });
  }

  // By both routes, in case one is dead without our knowing yet.
  async function attempt(press) {
    againTimer = setTimeout(() => (alarm(), attempt(press)), AGAIN_MS);
    const posted = fetch("/api/stop-motion", { method: "POST", signal: AbortSignal.timeout(GIVE_UP_MS) }).then((r) => r.json());
    const answers = [link.ask("disable"), posted].map(async (answer) => confirmed(await answer, press));
    if ((await Promise.any(answers).catch(() => null)) && press === presses) settle();
  }

  function stop() {
    onPress();
    sessionStorage.setItem(OWED, "yes");
    clearTimeout(againTimer);
    alarmTimer ??= setTimeout(alarm, link.isUp() ? PATIENCE_MS : 0);
    attempt(++presses);
  }

  $("stop-motion").onclick = stop;
  $("stop-motion").onpointerdown = stop; // a press that slides off is still a stop
  addEventListener("keydown", (event) => event.key === "Escape" && !event.repeat && stop(), true);
  if (sessionStorage.getItem(OWED)) stop();
  return { isOwed: () => Boolean(sessionStorage.getItem(OWED)) };
}
