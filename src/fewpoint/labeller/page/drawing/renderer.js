// Draws the blocks in view. It holds nothing that cannot be made again, so a lost context only needs a new one of these.
/** @import { Block, Scene } from "../state/scene.js" */
import { app, camera, NO_CLASS, NOISE, settings, UNCUT } from "../state/app.js";
import { minus } from "../state/vectors.js";
import { COLOURINGS, linkPrograms } from "./shaders.js";

const DOT_GAPS = 1.8; // a dot's width, in gaps between points
const SECTION_DOT_GAPS = 0.7; // where single points are checked, and no surface need be closed
const MOST_PIXEL_RATIO = 2;
const LIGHTING = 900;
const [COLOUR_UNIT, DEPTH_UNIT, PALETTE_UNIT] = [0, 1, 2];

/** @typedef {{layout: WebGLVertexArrayObject, buffers: WebGLBuffer[], labels: Uint8Array | null}} Uploaded */

export class Renderer {
  /** @type {Map<Block, Uploaded>} */
  #uploaded = new Map();

  /** @param {WebGL2RenderingContext} gl @param {Scene} scene */
  constructor(gl, scene) {
    this.gl = gl;
    this.scene = scene;
    this.programs = linkPrograms(gl);
    this.offScreen = gl.createFramebuffer();
    this.textures = [COLOUR_UNIT, DEPTH_UNIT, PALETTE_UNIT].map((unit) => this.#newTexture(unit));
    this.size = [0, 0];
  }

  draw() {
    const { gl } = this;
    const pixelRatio = Math.min(devicePixelRatio, MOST_PIXEL_RATIO);
    const blocks = this.scene.blocksInView.filter((block) => block.count);
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.offScreen);
    this.#resize(Math.round(camera.width * pixelRatio), Math.round(camera.height * pixelRatio));
    gl.enable(gl.DEPTH_TEST);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    this.#setView(pixelRatio);
    this.#setPalette();
    this.#drawBlocks(blocks, false);
    // The eraser reaches paint that is out of sight, so with it all paint shows.
    const painted = blocks.filter((block) => block.hasPaint);
    if (settings.tool === "eraser") this.#drawBlocks(painted, true);
    this.#light(pixelRatio);
    this.#freeUnused();
  }

  /** @param {number} pixelRatio */
  #setView(pixelRatio) {
    const { gl } = this;
    const { points } = this.programs;
    const { section, floor, ceiling } = settings;
    const [low, high] = this.scene.bounds;
    gl.useProgram(points.handle);
    gl.uniformMatrix3fv(points.place("axes"), false, camera.axes.flat());
    gl.uniform2f(points.place("lens"), (2 * camera.focal) / camera.width, (2 * camera.focal) / camera.height);
    gl.uniform1f(points.place("distance"), camera.distance);
    gl.uniform1f(points.place("pixelRatio"), pixelRatio);
    gl.uniform4f(points.place("heights"), low[2], high[2] + camera.nearest / 1000, floor, ceiling);
    const slab = section ? [...section.along, section.halfLength, section.halfWidth] : [1, 0, UNCUT, UNCUT];
    gl.uniform4fv(points.place("section"), slab);
    gl.uniform1i(points.place("isParallel"), +camera.isParallel);
    gl.uniform1i(points.place("isFlashing"), +app.isFlashing);
    gl.uniform1i(points.place("colouring"), COLOURINGS.indexOf(settings.colouring));
    gl.uniform1i(points.place("palette"), PALETTE_UNIT);
  }

  /** For each slot: red, green, blue, and whether it is shown. */
  #setPalette() {
    const { gl } = this;
    const palette = new Uint8Array(256 * 4).fill(160);
    for (const { slot, number, colour } of [...app.server.classes, NO_CLASS, NOISE]) {
      const bands = [1, 3, 5].map((at) => Number.parseInt(colour.slice(at, at + 2), 16));
      palette.set([...bands, settings.hidden.includes(number) ? 0 : 255], 4 * slot);
    }
    gl.activeTexture(gl.TEXTURE0 + PALETTE_UNIT);
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA8, 256, 1, 0, gl.RGBA, gl.UNSIGNED_BYTE, palette);
  }

  /** @param {Block[]} blocks @param {boolean} onlyPaint */
  #drawBlocks(blocks, onlyPaint) {
    const { gl } = this;
    const { points } = this.programs;
    const [middleX, middleY] = settings.section?.middle ?? [0, 0];
    const dotSize =
      (settings.section ? SECTION_DOT_GAPS : DOT_GAPS) * settings.dots * this.scene.survey.voxel * camera.focal;
    gl.depthFunc(onlyPaint ? gl.ALWAYS : gl.LESS);
    gl.uniform1i(points.place("onlyPaint"), +onlyPaint);
    for (const block of blocks) {
      const { x, y } = block.square;
      // These differences are taken here in double precision, so that no point jitters on a wide survey.
      gl.uniform3fv(points.place("corner"), minus([x, y, 0], camera.target));
      gl.uniform2f(points.place("fromSection"), x - middleX, y - middleY);
      gl.uniform1f(points.place("dotSize"), dotSize * 2 ** (block.level - block.square.finestLevel));
      this.#bind(block);
      gl.drawArrays(gl.POINTS, 0, block.count);
    }
    gl.bindVertexArray(null);
  }

  /** @param {number} pixelRatio */
  #light(pixelRatio) {
    const { gl } = this;
    const { lighting } = this.programs;
    gl.bindFramebuffer(gl.FRAMEBUFFER, null);
    gl.disable(gl.DEPTH_TEST);
    gl.useProgram(lighting.handle);
    gl.uniform1i(lighting.place("colours"), COLOUR_UNIT);
    gl.uniform1i(lighting.place("depths"), DEPTH_UNIT);
    gl.uniform1i(lighting.place("reach"), Math.round(2 * pixelRatio));
    gl.uniform1f(lighting.place("strength"), settings.section ? 0 : LIGHTING);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
  }

  /** @param {Block} block */
  #bind(block) {
    const { gl } = this;
    let uploaded = this.#uploaded.get(block);
    const isNew = !uploaded;
    uploaded ??= { layout: gl.createVertexArray(), buffers: [0, 1, 2].map(() => gl.createBuffer()), labels: null };
    this.#uploaded.set(block, uploaded);
    gl.bindVertexArray(uploaded.layout);
    if (isNew) this.#upload(uploaded, 0, block.positions);
    if (isNew) this.#upload(uploaded, 1, block.looks);
    if (uploaded.labels !== block.labels) this.#upload(uploaded, 2, block.labels);
    uploaded.labels = block.labels;
  }

  /** @param {Uploaded} uploaded @param {number} attribute @param {Float32Array | Uint8Array} values */
  #upload({ buffers }, attribute, values) {
    const { gl } = this;
    const [size, type] = values instanceof Float32Array ? [3, gl.FLOAT] : [4, gl.UNSIGNED_BYTE];
    gl.bindBuffer(gl.ARRAY_BUFFER, buffers[attribute]);
    gl.bufferData(gl.ARRAY_BUFFER, values, gl.STATIC_DRAW);
    gl.enableVertexAttribArray(attribute);
    gl.vertexAttribPointer(attribute, size, type, false, 0, 0);
  }

  #freeUnused() {
    for (const [block, { layout, buffers }] of this.#uploaded) {
      if (block === block.square.shown || block === block.square.overview) continue;
      for (const buffer of buffers) this.gl.deleteBuffer(buffer);
      this.gl.deleteVertexArray(layout);
      this.#uploaded.delete(block);
    }
  }

  /** @param {number} width @param {number} height */
  #resize(width, height) {
    const { gl } = this;
    if (width === this.size[0] && height === this.size[1]) return;
    this.size = [width, height];
    Object.assign(gl.canvas, { width, height });
    gl.viewport(0, 0, width, height);
    const targets = [
      [COLOUR_UNIT, gl.RGBA8, gl.RGBA, gl.UNSIGNED_BYTE, gl.COLOR_ATTACHMENT0],
      [DEPTH_UNIT, gl.DEPTH_COMPONENT24, gl.DEPTH_COMPONENT, gl.UNSIGNED_INT, gl.DEPTH_ATTACHMENT],
    ];
    for (const [unit, storage, format, type, role] of targets) {
      gl.activeTexture(gl.TEXTURE0 + unit);
      gl.texImage2D(gl.TEXTURE_2D, 0, storage, width, height, 0, format, type, null);
      gl.framebufferTexture2D(gl.FRAMEBUFFER, role, gl.TEXTURE_2D, this.textures[unit], 0);
    }
  }

  /** @param {number} unit */
  #newTexture(unit) {
    const { gl } = this;
    const texture = gl.createTexture();
    gl.activeTexture(gl.TEXTURE0 + unit);
    gl.bindTexture(gl.TEXTURE_2D, texture);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
    return texture;
  }
}
