// The shown points, and their extent without strays.
export class Scan {
  constructor(buffer) {
    this.count = buffer.byteLength / 16;
    this.positions = new Float32Array(buffer, 0, this.count * 3);
    this.looks = new Uint8Array(buffer, this.count * 12);
    const step = Math.ceil(this.count / 20000);
    const sample = Array.from({ length: Math.ceil(this.count / step) }, (_, i) => i * step);
    const ends = [0, 1, 2].map((axis) => {
      const sorted = Float32Array.from(sample, (point) => this.positions[point * 3 + axis]).sort();
      return [0.002, 0.998].map((share) => sorted[Math.floor(share * sorted.length)]);
    });
    this.heights = ends[2];
    this.centre = ends.map(([low, high]) => (low + high) / 2);
    this.size = Math.hypot(...ends.map(([low, high]) => high - low)) || 1;
    // The cells that a thin sample occupies give the surface's area, and so the gap between points.
    const cell = (3 * this.size) / Math.sqrt(sample.length);
    const cells = new Set(sample.map((point) => this.at(point).map((value) => Math.floor(value / cell)).join()));
    this.spacing = cell * Math.sqrt(cells.size / this.count);
    [this.coloured, this.intense] = [[0, 1, 2], [3]].map((bands) => sample.some((point) => bands.some((band) => this.looks[point * 4 + band])));
  }

  at(point) {
    return Array.from(this.positions.subarray(point * 3, point * 3 + 3));
  }
}
