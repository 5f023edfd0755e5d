// Draws flat sheets in the room. All else stays transparent, so the headset shows the room itself there.
const CORNERS = `#version 300 es
uniform mat4 place;
out vec2 at;
void main() {
  at = vec2(gl_VertexID & 1, gl_VertexID >> 1);
  gl_Position = place * vec4(at.x - 0.5, -at.y, 0, 1);
}`;
const COLOURS = `#version 300 es
precision mediump float;
uniform sampler2D picture;
in vec2 at;
out vec4 colour;
void main() { colour = texture(picture, at); }`;
const FOLLOW_MS = 250, DEGREES = 180 / Math.PI;

// The heading, anticlockwise from -z as seen from above, and the elevation of a transform's -z, in degrees.
export function aimOf({ matrix }) {
  return { yaw: Math.atan2(matrix[8], matrix[10]) * DEGREES, pitch: Math.atan2(-matrix[9], Math.hypot(matrix[8], matrix[10])) * DEGREES };
}

export const standing = ({ x, y, z }, { yaw, pitch }) => new DOMMatrix().translate(x, y, z).rotate(0, yaw, 0).rotate(pitch, 0, 0);

// A frame that trails the head and stays upright. What is fixed to the head shakes, and makes people sick.
export function follower() {
  let aim, lastMs;
  return (head, nowMs) => {
    const now = aimOf(head), share = aim ? 1 - Math.exp((lastMs - nowMs) / FOLLOW_MS) : 0;
    const towards = (from, to) => from + share * (to - from - 360 * Math.round((to - from) / 360));
    aim = aim ? { yaw: towards(aim.yaw, now.yaw), pitch: towards(aim.pitch, now.pitch) } : now;
    lastMs = nowMs;
    return standing(head.position, aim);
  };
}

export function sceneOf(session) {
  const gl = document.createElement("canvas").getContext("webgl2", { xrCompatible: true, antialias: false, depth: false });
  if (!gl) throw new Error("this browser has no WebGL 2");
  const program = gl.createProgram(), textures = new WeakMap();
  for (const [kind, source] of [[gl.VERTEX_SHADER, CORNERS], [gl.FRAGMENT_SHADER, COLOURS]]) {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  gl.useProgram(program);
  gl.enable(gl.BLEND);
  gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA); // the headset takes colours that are multiplied by their alpha
  gl.pixelStorei(gl.UNPACK_PREMULTIPLY_ALPHA_WEBGL, true);
  gl.canvas.addEventListener("webglcontextlost", () => session.end()); // nobody may drive with a frozen view
  const placeAt = gl.getUniformLocation(program, "place"), layer = new XRWebGLLayer(session, gl, { depth: false });
  session.updateRenderState({ baseLayer: layer, depthNear: 0.05 });

  function bind(sheet) {
    if (!textures.has(sheet)) textures.set(sheet, { texture: gl.createTexture() });
    const held = textures.get(sheet);
    gl.bindTexture(gl.TEXTURE_2D, held.texture);
    if (held.edition === sheet.edition) return;
    held.edition = sheet.edition;
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA, gl.RGBA, gl.UNSIGNED_BYTE, sheet.canvas);
    gl.generateMipmap(gl.TEXTURE_2D);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.LINEAR_MIPMAP_LINEAR);
    for (const side of [gl.TEXTURE_WRAP_S, gl.TEXTURE_WRAP_T]) gl.texParameteri(gl.TEXTURE_2D, side, gl.CLAMP_TO_EDGE);
  }

  // Each item is a sheet, the place of the middle of its top edge, and its width in metres. Later ones lie on top.
  return function draw(viewer, items) {
    gl.bindFramebuffer(gl.FRAMEBUFFER, layer.framebuffer);
    gl.clear(gl.COLOR_BUFFER_BIT);
    for (const view of viewer.views) {
      const { x, y, width, height } = layer.getViewport(view);
      const eye = DOMMatrix.fromFloat32Array(view.projectionMatrix).multiply(DOMMatrix.fromFloat32Array(view.transform.inverse.matrix));
      gl.viewport(x, y, width, height);
      for (const [sheet, place, widthM] of items) {
        bind(sheet);
        gl.uniformMatrix4fv(placeAt, false, eye.multiply(place).scale(widthM, (widthM * sheet.canvas.height) / sheet.canvas.width).toFloat32Array());
        gl.drawArrays(gl.TRIANGLE_STRIP, 0, 4);
      }
    }
  };
}
