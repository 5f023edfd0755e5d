// Where things stand in the headset's view. Its middle stays clear for the robot.
import { aimOf, follower, standing } from "./vr-scene.js";
import { Card, Picture, arrow } from "./vr-sheets.js";
import { legendOf, storyOf } from "./vr-words.js";

const STORY_M = 0.7, LEGEND_M = 0.13, ARROW_M = 0.04, PICTURE_M = 0.3;
const STORY_ROWS = 9, STORY_DEG = 28, COLUMN_DEG = 31, COLUMN_TOP_DEG = 14, COLUMN_HEIGHT_M = 0.7;

export function viewOf({ withCameras }) {
  const story = new Card(1024, STORY_ROWS), legends = { left: new Card(560), right: new Card(560) }, pointer = arrow(), follow = follower();
  const pictures = new Map();

  // In a column on each side, at a metre from the eyes.
  function cameras(ahead, devices = {}) {
    for (const [name, { kind }] of Object.entries(devices)) if (kind === "camera" && !pictures.has(name)) pictures.set(name, new Picture(name));
    const all = [...pictures.values()].map((picture) => picture.refresh());
    return [-1, 1].flatMap((side, column) => {
      const own = all.filter((_, at) => at % 2 === column), heights = own.map(({ canvas }) => canvas.height / canvas.width + 0.04);
      const above = (at) => heights.slice(0, at).reduce((sum, height) => sum + height, 0), widthM = Math.min(PICTURE_M, COLUMN_HEIGHT_M / above(own.length));
      const top = ahead.rotate(0, side * COLUMN_DEG, 0).translate(0, Math.tan((COLUMN_TOP_DEG * Math.PI) / 180), -1);
      return own.map((picture, at) => [picture, top.translate(0, -above(at) * widthM, 0), widthM]);
    });
  }

  // A controller that is not driving shows which way is forward, and what its buttons do.
  function beside(side, { grip, ray, buttons }, hand, head, { forwardYaw, isAsking }) {
    if (!hand || !grip || !ray || buttons.includes("grip")) return [];
    const flat = standing(ray.position, { yaw: forwardYaw ?? aimOf(ray).yaw, pitch: -90 });
    const pointing = [pointer, flat.translate(0, (ARROW_M * pointer.canvas.height) / pointer.canvas.width, 0), ARROW_M];
    const card = legends[side].write("muted", hand.arm ?? hand.device, legendOf(side, hand));
    const legend = [card, standing(grip.position, aimOf(head)).translate((side === "left" ? -0.9 : 0.9) * LEGEND_M, 0.05, 0), LEGEND_M];
    return isAsking || forwardYaw !== null ? [pointing, legend] : [legend];
  }

  return {
    items(head, nowMs, state) {
      const ahead = follow(head, nowMs);
      return [
        ...(withCameras ? cameras(ahead, state.status?.devices) : []),
        ...Object.entries(state.controllers).flatMap(([side, controller]) => beside(side, controller, state.hands?.[side], head, state)),
        [story.write(...storyOf(state)), ahead.rotate(STORY_DEG, 0, 0).translate(0, 0, -1), STORY_M],
      ];
    },
    close: () => pictures.forEach((picture) => picture.close()),
  };
}
