// Buzzes, for an operator whose eyes are on the robot: a strength, a length in milliseconds, and how many.
const BUZZES = { start: [0.7, 250, 1], saved: [0.5, 60, 2], warning: [1, 150, 2], fault: [1, 400, 3], limit: [0.3, 40, 1] };
const PAUSE_MS = 100;

export function buzzer() {
  const playing = new WeakMap(); // by controller: its timers, and when the last pulse ends

  return function buzz(controller, kind) {
    const [strength, lengthMs, pulses] = BUZZES[kind], motor = controller.gamepad.hapticActuators?.[0];
    const { timers = [], endMs = 0 } = playing.get(controller) ?? {}, nowMs = performance.now();
    // A pulse cuts the last one short, and a limit lasts, so it must not drown a fault.
    if (!motor || (kind === "limit" && nowMs < endMs)) return;
    timers.forEach(clearTimeout);
    playing.set(controller, {
      timers: Array.from({ length: pulses }, (_, at) => setTimeout(() => motor.pulse(strength, lengthMs), at * (lengthMs + PAUSE_MS))),
      endMs: nowMs + pulses * (lengthMs + PAUSE_MS),
    });
  };
}
