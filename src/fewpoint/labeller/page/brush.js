// A stroke takes the points that show under the brush and lie on the surface at its centre, not those far behind.
import { FOCAL } from "./camera.js";

export class Stroke {
  constructor(scan, camera, pick, height) {
    Object.assign(this, { scan, camera, pick, height, points: new Set(), path: [] });
  }

  extend(x, y, radius) {
    const [lastX, lastY] = this.path.at(-1) ?? [x, y];
    const steps = Math.ceil(Math.hypot(x - lastX, y - lastY) / (radius / 2)) || 1;
    for (let step = 1; step <= steps; step++) {
      this.dab(Math.round(lastX + ((x - lastX) * step) / steps), Math.round(lastY + ((y - lastY) * step) / steps), radius);
    }
    this.path.push([x, y]);
  }

  dab(x, y, radius) {
    const seen = new Map();
    for (let dy = -radius; dy <= radius; dy++) {
      for (let dx = -radius; dx <= radius; dx++) {
        const point = this.pick(x + dx, y + dy), off = Math.hypot(dx, dy);
        if (point >= 0 && off <= radius) seen.set(point, Math.min(off, seen.get(point) ?? off));
      }
    }
    if (!seen.size) return;
    // The median of the most central points, since a single one may be seen through a gap.
    const central = [...seen].sort((a, b) => a[1] - b[1]).slice(0, 5).map(([point]) => this.scan.at(point));
    const centre = central.sort((a, b) => this.camera.depthOf(a) - this.camera.depthOf(b))[(central.length - 1) >> 1];
    const reach = (1.5 * radius * 2 * this.camera.depthOf(centre)) / (FOCAL * this.height);
    for (const point of seen.keys()) {
      if (Math.hypot(...this.scan.at(point).map((value, axis) => value - centre[axis])) <= reach) this.points.add(point);
    }
  }
}
