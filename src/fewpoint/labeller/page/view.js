// Draws the points with eye-dome lighting, and tells which point is at each pixel.
import { FOCAL } from "./camera.js";

const POINTS = [`
  layout(location = 0) in vec3 position;
  layout(location = 1) in vec4 look;
  layout(location = 2) in vec4 label;
  uniform mat3 axes;
  uniform vec3 target;
  uniform vec4 lens, heights, palette[64];
  uniform int colouring;
  flat out vec4 colour;

  vec3 ramp(float t) {
    t = clamp(t, 0., 1.) * 2.;
    return t < 1. ? mix(vec3(.27, .25, .6), vec3(.15, .65, .6), t) : mix(vec3(.15, .65, .6), vec3(.99, .9, .3), t - 1.);
  }

  void main() {
    vec3 eye = (position - target) * axes + vec3(0, 0, lens.z);
    int place = int(label.x);
    vec4 own = place < 64 ? palette[place] : vec4(.6, .6, .6, 1);
    bool painted = label.z > 0., hidden = own.a < .5 || position.z < heights.z || position.z > heights.w || eye.z <= 0.;
    // Depth is logarithmic, so it is precise at every zoom and is what the lighting needs.
    gl_Position = hidden ? vec4(2, 2, 2, 1) : vec4(eye.xy * lens.xy / eye.z, log2(eye.z / lens.z) / 16., 1);
    gl_PointSize = clamp(lens.w / eye.z, 1.5, 24.);
    vec3 shade = colouring == 0 ? look.rgb / 255.
      : colouring == 1 ? ramp((position.z - heights.x) / (heights.y - heights.x))
      : colouring == 2 ? vec3(.15 + look.a / 300.)
      : colouring == 3 ? own.rgb : ramp(label.y / 255.);
    colour = vec4(painted ? mix(own.rgb, vec3(1), colouring == 3 ? .4 : 0.) : shade, 1);
    if (colouring < 0) colour = vec4((ivec4(gl_VertexID + 1) >> ivec4(0, 8, 16, 24)) & 255) / 255.;
  }`, `
  flat in vec4 colour;
  out vec4 result;
  void main() { result = colour; }`];

const LIGHTING = [`
  void main() { gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1); }`, `
  uniform highp sampler2D colours, depths;
  out vec4 result;
  void main() {
    ivec2 at = ivec2(gl_FragCoord.xy), last = textureSize(depths, 0) - 1;
    float depth = texelFetch(depths, at, 0).r, behind = 0.;
    for (int i = 0; i < 4; i++) {
      ivec2 other = clamp(at + (i < 2 ? ivec2(i * 4 - 2, 0) : ivec2(0, i * 4 - 10)), ivec2(0), last);
      behind += max(depth - texelFetch(depths, other, 0).r, 0.);
    }
    vec3 lit = texelFetch(colours, at, 0).rgb * (.35 + .65 * exp(-behind * 900.));
    result = vec4(depth == 1. ? vec3(.078, .09, .11) : lit, 1);
  }`];

export class View {
  constructor(canvas, positions, looks) {
    const gl = canvas.getContext("webgl2", { antialias: false });
    if (!gl) throw new Error("This browser has no WebGL 2.");
    Object.assign(this, { gl, canvas, count: looks.length / 4, target: gl.createFramebuffer(), textures: [] });
    [this.points, this.lighting] = [POINTS, LIGHTING].map((sources) => this.link(sources));
    this.buffers = [0, 1, 2].map(() => gl.createBuffer());
    this.upload(0, positions, 3, gl.FLOAT);
    this.upload(1, looks, 4, gl.UNSIGNED_BYTE);
    this.setLabels(new Uint8Array(looks.length));
  }

  setLabels(labels) {
    this.upload(2, labels, 4, this.gl.UNSIGNED_BYTE);
  }

  draw(camera, style) {
    const { gl } = this;
    this.render(camera, style);
    gl.bindFramebuffer(gl.FRAMEBUFFER, null);
    gl.disable(gl.DEPTH_TEST);
    gl.useProgram(this.lighting);
    gl.uniform1i(gl.getUniformLocation(this.lighting, "depths"), 1);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
  }

  // A function from a pixel to the point that shows there, or -1.
  picker(camera, style) {
    const { gl } = this;
    this.render(camera, { ...style, colouring: -1 });
    const { width, height } = this.canvas, ids = new Uint32Array(width * height);
    gl.readPixels(0, 0, width, height, gl.RGBA, gl.UNSIGNED_BYTE, new Uint8Array(ids.buffer));
    return (x, y) => (x < 0 || y < 0 || x >= width || y >= height ? -1 : ids[(height - 1 - y) * width + x] - 1);
  }

  render(camera, { colouring, heights, palette, dotSize }) {
    const { gl, canvas } = this, place = (name) => gl.getUniformLocation(this.points, name);
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.target);
    if (!this.textures.length || canvas.width !== canvas.clientWidth || canvas.height !== canvas.clientHeight) this.resize();
    gl.enable(gl.DEPTH_TEST);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    gl.useProgram(this.points);
    gl.uniformMatrix3fv(place("axes"), false, camera.axes.flat());
    gl.uniform3fv(place("target"), camera.target);
    gl.uniform4f(place("lens"), (FOCAL * canvas.height) / canvas.width, FOCAL, camera.distance, (dotSize * FOCAL * canvas.height) / 2);
    gl.uniform4fv(place("heights"), heights);
    gl.uniform4fv(place("palette"), palette);
    gl.uniform1i(place("colouring"), colouring);
    gl.drawArrays(gl.POINTS, 0, this.count);
  }

  resize() {
    const { gl, canvas } = this;
    [canvas.width, canvas.height] = [Math.max(canvas.clientWidth, 1), Math.max(canvas.clientHeight, 1)];
    gl.viewport(0, 0, canvas.width, canvas.height);
    this.textures.forEach((texture) => gl.deleteTexture(texture));
    this.textures = [[gl.RGBA8, gl.COLOR_ATTACHMENT0], [gl.DEPTH_COMPONENT24, gl.DEPTH_ATTACHMENT]].map(([format, role], unit) => {
      const texture = gl.createTexture();
      gl.activeTexture(gl.TEXTURE0 + unit);
      gl.bindTexture(gl.TEXTURE_2D, texture);
      gl.texStorage2D(gl.TEXTURE_2D, 1, format, canvas.width, canvas.height);
      for (const filter of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) gl.texParameteri(gl.TEXTURE_2D, filter, gl.NEAREST);
      gl.framebufferTexture2D(gl.FRAMEBUFFER, role, gl.TEXTURE_2D, texture, 0);
      return texture;
    });
  }

  upload(slot, data, size, type) {
    const { gl } = this;
    gl.bindBuffer(gl.ARRAY_BUFFER, this.buffers[slot]);
    gl.bufferData(gl.ARRAY_BUFFER, data, gl.STATIC_DRAW);
    gl.enableVertexAttribArray(slot);
    gl.vertexAttribPointer(slot, size, type, false, 0, 0);
  }

  link(sources) {
    const { gl } = this, program = gl.createProgram();
    sources.forEach((source, stage) => {
      const shader = gl.createShader(stage ? gl.FRAGMENT_SHADER : gl.VERTEX_SHADER);
      gl.shaderSource(shader, `#version 300 es\nprecision highp float;\n${source}`);
      gl.compileShader(shader);
      if (!gl.getShaderParameter(shader, gl.COMPILE_STATUS)) throw new Error(gl.getShaderInfoLog(shader));
      gl.attachShader(program, shader);
    });
    gl.linkProgram(program);
    return program;
  }
}
