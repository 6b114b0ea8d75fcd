// An orbit camera with z up.
export const FOCAL = 2.4;

export const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];

export class Camera {
  constructor(centre, size) {
    Object.assign(this, { centre, size });
    this.home();
  }

  home() {
    Object.assign(this, { target: [...this.centre], distance: this.size * 1.3, turn: 0.4, tilt: 0.75 });
  }

  top() {
    Object.assign(this, { turn: 0, tilt: Math.PI / 2 });
  }

  // Right, up and ahead.
  get axes() {
    const [c, s, tc, ts] = [Math.cos(this.turn), Math.sin(this.turn), Math.cos(this.tilt), Math.sin(this.tilt)];
    return [[c, -s, 0], [s * ts, c * ts, tc], [s * tc, c * tc, -ts]];
  }

  depthOf(point) {
    return dot(point.map((value, axis) => value - this.target[axis]), this.axes[2]) + this.distance;
  }

  orbit(dx, dy) {
    this.turn += dx * 0.006;
    this.tilt = Math.max(-Math.PI / 2, Math.min(Math.PI / 2, this.tilt + dy * 0.006));
  }

  // By fractions of the view's height.
  pan(dx, dy) {
    const [right, up] = this.axes, step = (2 * this.distance) / FOCAL;
    this.target = this.target.map((value, axis) => value + (up[axis] * dy - right[axis] * dx) * step);
  }

  // Towards the place that is (dx, dy) from the middle of the view.
  zoom(factor, dx, dy) {
    const next = Math.max(this.size * 1e-4, Math.min(this.size * 20, this.distance * factor));
    const change = next / this.distance - 1;
    this.pan(dx * change, dy * change);
    this.distance = next;
  }
}
