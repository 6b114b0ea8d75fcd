// The points are drawn into a texture. A second pass shades their edges by depth, which is called eye-dome lighting.
import { CHANGED, PAINTED } from "../state/scene.js";

export const COLOURINGS = ["result", "colour", "height", "intensity", "confidence", "familiarity"];

const POINT_VERTEX = `
  layout(location = 0) in vec3 position;
  layout(location = 1) in vec4 look;
  layout(location = 2) in vec4 label;
  uniform mat3 axes;
  uniform vec3 corner;        // of the square, from the camera's target
  uniform vec2 fromSection;   // the same, from the section's middle
  uniform vec4 section;       // its direction, half length and half width
  uniform vec4 heights;       // of the colour ramp's ends, and of the cuts
  uniform vec2 lens;
  uniform float distance, dotSize, pixelRatio;
  uniform bool isParallel, isFlashing, onlyPaint;
  uniform int colouring;
  uniform highp sampler2D palette;
  flat out vec3 colour;

  vec3 ramp(float share) {
    float along = clamp(share, 0., 1.) * 2.;
    vec3 middle = vec3(.15, .65, .6);
    return along < 1. ? mix(vec3(.27, .25, .6), middle, along) : mix(middle, vec3(.99, .9, .3), along - 1.);
  }

  vec3 shade(vec3 ofClass) {
    if (colouring == ${COLOURINGS.indexOf("colour")}) return look.rgb / 255.;
    if (colouring == ${COLOURINGS.indexOf("height")}) return ramp((position.z - heights.x) / (heights.y - heights.x));
    if (colouring == ${COLOURINGS.indexOf("intensity")}) return vec3(.15 + look.a / 300.);
    if (colouring == ${COLOURINGS.indexOf("confidence")}) return ramp(label.y / 255.);
    if (colouring == ${COLOURINGS.indexOf("familiarity")}) return ramp(label.z / 255.);
    return ofClass;
  }

  void main() {
    vec4 ofClass = texelFetch(palette, ivec2(label.x, 0), 0);
    bool isPainted = (int(label.w) & ${PAINTED}) > 0;
    bool isChanged = (int(label.w) & ${CHANGED}) > 0;
    vec2 across = position.xy + fromSection;
    vec2 inSection = abs(vec2(dot(across, section.xy), dot(across, vec2(-section.y, section.x))));
    bool isCut = position.z < heights.z || position.z > heights.w || any(greaterThan(inSection, section.zw));

    vec3 relative = (position + corner) * axes;
    float away = isParallel ? distance : distance + relative.z;
    // Depth is logarithmic, so it is precise at every zoom and is what the lighting needs.
    float depth = (isParallel ? asinh(relative.z / distance) : log(away / distance)) / 12.;
    bool isHidden = isCut || away <= 0. || ofClass.a < .5 || (onlyPaint && !isPainted);
    gl_Position = isHidden ? vec4(2, 2, 2, 1) : vec4(relative.xy * lens / away, depth, 1);
    gl_PointSize = clamp(dotSize / away, 1.5, 24.) * pixelRatio;

    colour = shade(ofClass.rgb);
    if (isPainted) colour = mix(ofClass.rgb, vec3(1), colouring == 0 ? .45 : 0.);
    else if (isFlashing && isChanged) colour = mix(ofClass.rgb, vec3(1), .7);
  }`;

const POINT_FRAGMENT = `
  flat in vec3 colour;
  out vec4 result;
  void main() {
    result = vec4(colour, 1);
  }`;

const LIGHTING_VERTEX = `
  void main() {
    gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1);
  }`;

const LIGHTING_FRAGMENT = `
  uniform highp sampler2D colours, depths;
  uniform int reach;
  uniform float strength;
  out vec4 result;
  const ivec2 AROUND[4] = ivec2[](ivec2(1, 0), ivec2(-1, 0), ivec2(0, 1), ivec2(0, -1));

  void main() {
    ivec2 at = ivec2(gl_FragCoord.xy);
    float depth = texelFetch(depths, at, 0).r;
    float behind = 0.;
    for (int side = 0; side < 4; side++) {
      ivec2 other = clamp(at + AROUND[side] * reach, ivec2(0), textureSize(depths, 0) - 1);
      behind += max(depth - texelFetch(depths, other, 0).r, 0.);
    }
    vec3 lit = texelFetch(colours, at, 0).rgb * (.4 + .6 * exp(-behind * strength));
    result = vec4(depth == 1. ? vec3(.078, .09, .11) : lit, 1);
  }`;

/** A linked program, and the places of its uniforms. */
class Program {
  /** @type {Map<string, WebGLUniformLocation | null>} */
  #places = new Map();

  /** @param {WebGL2RenderingContext} gl @param {string} vertex @param {string} fragment */
  constructor(gl, vertex, fragment) {
    this.gl = gl;
    this.handle = gl.createProgram();
    this.#attach(gl.VERTEX_SHADER, vertex);
    this.#attach(gl.FRAGMENT_SHADER, fragment);
    gl.linkProgram(this.handle);
  }

  /** @param {string} name */
  place(name) {
    if (!this.#places.has(name)) this.#places.set(name, this.gl.getUniformLocation(this.handle, name));
    return this.#places.get(name) ?? null;
  }

  /** @param {number} stage @param {string} source */
  #attach(stage, source) {
    const { gl } = this;
    const shader = gl.createShader(stage);
    if (!shader) return; // the context is lost
    gl.shaderSource(shader, `#version 300 es\nprecision highp float;\n${source}`);
    gl.compileShader(shader);
    if (gl.getShaderParameter(shader, gl.COMPILE_STATUS) === false) throw new Error(`${gl.getShaderInfoLog(shader)}`);
    gl.attachShader(this.handle, shader);
  }
}

/** @param {WebGL2RenderingContext} gl */
export const linkPrograms = (gl) => ({
  points: new Program(gl, POINT_VERTEX, POINT_FRAGMENT),
  lighting: new Program(gl, LIGHTING_VERTEX, LIGHTING_FRAGMENT),
});
