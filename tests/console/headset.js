// Puts an emulated Quest 3 in the page, and notes what its wearer would read and feel. iwer is loaded before this.
(() => {
  // A slow machine's rate on every machine, which also leaves the processors to the recorder.
  const FRAME_MS = 70;
  window.requestAnimationFrame = (callback) => setTimeout(() => callback(performance.now()), FRAME_MS);
  window.cancelAnimationFrame = (timer) => clearTimeout(timer);

  const quest = (window.quest = new IWER.XRDevice(IWER.metaQuest3));
  quest.installRuntime({ forceInstall: true });

  // iwer calls every position emulated, which on a headset means that tracking is lost.
  window.track = (space, isTracked) => (space[IWER.P_SPACE].emulated = !isTracked);
  window.pulses = { left: [], right: [] };
  for (const [side, { inputSource }] of Object.entries(quest.controllers)) {
    for (const space of [inputSource.gripSpace, inputSource.targetRaySpace]) track(space, true);
    inputSource.gamepad.hapticActuators[0].pulse = (_, lengthMs) => pulses[side].push(lengthMs);
  }

  // iwer's viewer is never emulated.
  const { getViewerPose } = XRFrame.prototype;
  XRFrame.prototype.getViewerPose = function (space) {
    const pose = getViewerPose.call(this, space);
    pose[IWER.P_POSE].emulatedPosition = Boolean(window.isRoomLost);
    return pose;
  };

  const texts = new Map(), pen = CanvasRenderingContext2D.prototype, { fill, fillRect, fillText } = pen;
  pen.fill = function (...given) { texts.set(this, []); fill.apply(this, given); };
  pen.fillRect = function (...given) { texts.set(this, []); fillRect.apply(this, given); };
  pen.fillText = function (text, ...given) { texts.get(this).push(text); fillText.call(this, text, ...given); };
  window.forgetTexts = () => texts.forEach((rows) => rows.splice(0));
  window.written = () => [...texts.values()].map((rows) => rows.join(" ")).join("\n");

  window.mend = () => {
    window.isRoomLost = false;
    quest.updateVisibilityState("visible");
    for (const controller of Object.values(quest.controllers)) {
      controller.connected = true;
      track(controller.inputSource.gripSpace, true);
    }
  };

  window.relax = () => Object.values(quest.controllers).forEach((controller) => {
    for (const button of ["squeeze", "trigger", "thumbstick"]) controller.updateButtonValue(button, 0);
    controller.updateAxes("thumbstick", 0, 0);
  });

  // `look` runs within the frame, after the page has drawn it.
  window.frame = (look = () => {}) => new Promise((done) => quest.activeSession.requestAnimationFrame((_, now) => done(look(now))));

  // By frames and not by time, so that a slow machine makes no step too large for a hand.
  window.glide = async (moves, frames) => {
    for (let count = 0; count < frames; count++) {
      for (const [side, [shift, turn]] of Object.entries(moves)) {
        const { position, quaternion } = quest.controllers[side];
        position.set(position.x + shift[0], position.y + shift[1], position.z + shift[2]);
        quaternion.multiply(quaternion.clone().set(...turn));
      }
      await frame();
    }
  };

  // Level, with the stick forward until its last frame.
  window.sweep = async (frames) => {
    quest.controllers.right.quaternion.set(0, 0, 0, 1);
    await glide({ right: [[0, 0, 0], [0, Math.sin(0.06), 0, Math.cos(0.06)]] }, frames);
    quest.controllers.right.updateAxes("thumbstick", 0, 0);
  };

  window.gripOf = async (side) => {
    const space = await quest.activeSession.requestReferenceSpace("local-floor");
    const { position: p, orientation: q } = await frame((now) => now.getPose(quest.controllers[side].inputSource.gripSpace, space).transform);
    return [[p.x, p.y, p.z], [q.x, q.y, q.z, q.w]];
  };

  // The colour and the alpha at a place in the view, from 0 to 1 rightwards and upwards.
  window.pixel = (x, y) => frame(() => {
    const gl = quest.activeSession.renderState.baseLayer.context, found = new Uint8Array(4);
    gl.readPixels(x * gl.drawingBufferWidth, y * gl.drawingBufferHeight, 1, 1, gl.RGBA, gl.UNSIGNED_BYTE, found);
    return [...found];
  });
})();
