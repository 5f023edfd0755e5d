// Reads the controllers for one frame, and the gesture that says which way is forward.
import { aimOf } from "./vr-scene.js";

export const SIDES = ["left", "right"];
const TRIGGER = 0, GRIP = 1, PRESSES = { stick: 3, a: 4, b: 5 }; // places in the xr-standard mapping
const PRESS = 0.7, RELEASE = 0.4; // apart, so that a resting finger presses nothing and a tired one keeps hold
const AIM_MS = 600, STEADY_DEG = 5, LEVEL_DEG = 45;

// A bare hand has a gamepad too, whose swipes sit where these buttons do. And with no B there would be no stop.
const isController = ({ profiles, gamepad, gripSpace }) =>
  gripSpace && gamepad?.mapping === "xr-standard" && gamepad.buttons.length > PRESSES.b && profiles.some((name) => /^generic-trigger-squeeze.*thumbstick$/.test(name));

// A position that is emulated is the headset's guess, which drifts and then leaps back.
export const measured = (pose) => (pose && !pose.emulatedPosition ? pose.transform : null);

function buttonsOf({ buttons, axes: [, , x, y] }, before) {
  const held = Object.keys(PRESSES).filter((name) => buttons[PRESSES[name]].pressed);
  const push = Math.abs(x) > Math.abs(y) ? (x > 0 ? "right" : "left") : y > 0 ? "down" : "up";
  const depths = { grip: buttons[GRIP].value, [push]: held.includes("stick") ? 0 : Math.hypot(x, y) };
  return [...held, ...Object.keys(depths).filter((name) => depths[name] > (before.includes(name) ? RELEASE : PRESS))];
}

// By side, for those that are awake. `grip` and `ray` are transforms, or null where they cannot be believed.
export function readControllers(frame, space, before, { isBlind }) {
  const found = {}, place = (own) => (isBlind ? null : measured(frame.getPose(own, space)));
  for (const source of [...frame.session.inputSources].filter(isController)) {
    const { handedness: side, gamepad } = source, buttons = buttonsOf(gamepad, before[side]?.buttons ?? []);
    found[side] = { source, buttons, trigger: gamepad.buttons[TRIGGER].value, grip: place(source.gripSpace), ray: place(source.targetRaySpace) };
  }
  return found;
}

// The operator points and holds the stick forward, which is no part of driving, and so is not done by chance.
export class Forward {
  yaw = null; // in degrees, once it has been shown
  #aims = {}; // by side, for as long as its stick is pushed

  forget() {
    this.yaw = null;
    this.#aims = {};
  }

  get direction() {
    const radians = (this.yaw * Math.PI) / 180;
    return this.yaw === null ? null : [-Math.sin(radians), 0, -Math.cos(radians)];
  }

  // Whether this push of the stick is the gesture, and so not the rig's button.
  takes(side) {
    return side in this.#aims;
  }

  // True at the moment that it becomes known.
  watch(side, { ray, buttons }, nowMs) {
    if (!buttons.includes("up")) delete this.#aims[side];
    if (!buttons.includes("up") || this.yaw !== null) return false;
    const aim = ray && aimOf(ray), first = this.#aims[side];
    if (!aim || Math.abs(aim.pitch) > LEVEL_DEG || buttons.includes("grip")) this.#aims[side] = null;
    else if (!first || Math.cos(((aim.yaw - first.yaw) * Math.PI) / 180) < Math.cos((STEADY_DEG * Math.PI) / 180)) this.#aims[side] = { yaw: aim.yaw, nowMs };
    else if (nowMs - first.nowMs >= AIM_MS) this.yaw = aim.yaw;
    return this.yaw !== null;
  }
}
