/** @import { Vector } from "./types.js" */

/** @param {Vector} a @param {Vector} b */
export const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];

/** `a` plus `b` that many times. @param {Vector} a @param {Vector} b @returns {Vector} */
export const plus = (a, b, times = 1) => [a[0] + b[0] * times, a[1] + b[1] * times, a[2] + b[2] * times];

/** @param {Vector} a @param {Vector} b */
export const minus = (a, b) => plus(a, b, -1);

/** @param {number} value @param {number} low @param {number} high */
export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
