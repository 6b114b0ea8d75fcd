"""The decoder's output, which is never stored whole."""

from dataclasses import dataclass

from array_api_compat import array_namespace

from fewpoint.ops import STD_EPSILON, Array, Ops, Stencil


@dataclass(frozen=True)
class DecodedFeatures:
    """B x n x width features: concat(fine, interpolate(coarse, stencil) + shift).

    That is linear in `coarse`, so a head's dot products and sums are taken there, on half the points.
    """

    ops: Ops
    fine: Array  # B x n x C0
    coarse: Array  # B x m x C1
    stencil: Stencil
    shift: Array  # B x n x 1
    lengths: Array  # B x n, of the whole rows

    @classmethod
    def decode(cls, ops: Ops, fine: Array, coarse: Array, stencil: Stencil, standardised: bool) -> "DecodedFeatures":
        """One step of the decoder: a level's own features, beside those interpolated from the level above."""
        xp = array_namespace(fine)
        sums, squares = ops.interpolation_moments(coarse, stencil)
        width = coarse.shape[2]
        if standardised:
            gain, shift = _standardiser(sums, squares, width)
        else:
            gain, shift = xp.ones_like(sums[:, :1]), xp.zeros_like(sums[:, :1])
        squares = gain**2 * squares + 2 * gain * shift * sums + width * shift**2
        lengths = xp.sqrt(xp.clip(xp.vecdot(fine, fine) + squares, min=1e-24))
        scaled_stencil = Stencil(stencil.points, stencil.weight * gain[..., None])
        shift_by_point = xp.broadcast_to(shift, sums.shape)[..., None]
        return cls(ops, fine, coarse, scaled_stencil, shift_by_point, lengths)

    def normalised(self) -> "DecodedFeatures":
        """Each row scaled to length 1. Doing so before `dense` saves two passes over the large array."""
        scale = 1 / self.lengths[..., None]
        stencil = Stencil(self.stencil.points, self.stencil.weight * scale)
        lengths = array_namespace(scale).ones_like(self.lengths)
        return DecodedFeatures(self.ops, self.fine * scale, self.coarse, stencil, self.shift * scale, lengths)

    def dense(self) -> Array:
        """The features as one B x n x width array."""
        return self.ops.interpolate(self.coarse, self.stencil, self.shift, after=self.fine)

    def dot(self, vectors: Array) -> Array:
        """B x n x V dot products with V x width vectors, or with B x V x width of them."""
        fine_width = self.fine.shape[2]
        for_fine = vectors[..., :fine_width].mT
        for_coarse = vectors[..., fine_width:].mT
        shifted = self.shift * array_namespace(vectors).sum(for_coarse, axis=-2, keepdims=True)
        upsampled = self.ops.interpolate(self.coarse @ for_coarse, self.stencil, 0 * self.shift)
        return self.fine @ for_fine + upsampled + shifted

    def sums(self, weights: Array) -> Array:
        """B x V x width sums of the rows, under each column of B x n x V weights."""
        xp = array_namespace(weights)
        coarse = self.ops.scatter(weights, self.stencil, self.coarse.shape[1]).mT @ self.coarse
        return xp.concat([weights.mT @ self.fine, coarse + weights.mT @ self.shift], axis=-1)


def _standardiser(sums: Array, squares: Array, width: int) -> tuple[Array, Array]:
    """The B x 1 gain and shift that standardise each block, from the B x n sums of its rows and of their squares."""
    xp = array_namespace(sums)
    count = sums.shape[1] * width
    mean = xp.sum(sums, axis=1, keepdims=True) / count
    variance = (xp.sum(squares, axis=1, keepdims=True) - count * mean**2) / (count - 1)
    gain = 1 / (xp.sqrt(xp.clip(variance, min=1e-20)) + STD_EPSILON)
    return gain, -mean * gain
