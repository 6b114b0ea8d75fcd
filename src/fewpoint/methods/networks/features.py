"""The decoder's output, which is never stored whole."""

from dataclasses import dataclass

from array_api_compat import array_namespace

from fewpoint.ops import Array, Ops, Stencil


@dataclass(frozen=True)
class Features:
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
    def decode(cls, ops: Ops, fine: Array, coarse: Array, stencil: Stencil, standardised: bool) -> "Features":
        xp = array_namespace(fine)
        sums, squares = ops.interpolation_moments(coarse, stencil)
        gain, shift = standardiser(sums, squares, coarse.shape[2], standardised)
        squares = gain**2 * squares + 2 * gain * shift * sums + coarse.shape[2] * shift**2
        lengths = xp.sqrt(xp.clip(xp.vecdot(fine, fine) + squares, min=1e-24))
        shift = xp.broadcast_to(shift, sums.shape)
        return cls(
            ops, fine, coarse, Stencil(stencil.points, stencil.weight * gain[..., None]), shift[..., None], lengths
        )

    def dense(self) -> Array:
        return self.ops.interpolate(self.coarse, self.stencil, self.shift, after=self.fine)

    def dot(self, vectors: Array) -> Array:
        """B x n x V dot products with V x width vectors, or with B x V x width of them."""
        for_fine, for_coarse = vectors[..., : self.fine.shape[2]].mT, vectors[..., self.fine.shape[2] :].mT
        shifted = self.shift * array_namespace(vectors).sum(for_coarse, axis=-2, keepdims=True)
        upsampled = self.ops.interpolate(self.coarse @ for_coarse, self.stencil, 0 * self.shift)
        return self.fine @ for_fine + upsampled + shifted

    def sums(self, weights: Array) -> Array:
        """B x V x width sums of the rows, under each column of B x n x V weights."""
        xp = array_namespace(weights)
        coarse = self.ops.scatter(weights, self.stencil, self.coarse.shape[1]).mT @ self.coarse
        return xp.concat([weights.mT @ self.fine, coarse + weights.mT @ self.shift], axis=-1)


def standardiser(sums: Array, squares: Array, width: int, wanted: bool) -> tuple[Array, Array]:
    """The B x 1 gain and shift that standardise each block, from its B x n row moments; 1 and 0 if not wanted."""
    xp = array_namespace(sums)
    if not wanted:
        return xp.ones_like(sums[:, :1]), xp.zeros_like(sums[:, :1])
    count = sums.shape[1] * width
    mean = xp.sum(sums, axis=1, keepdims=True) / count
    variance = (xp.sum(squares, axis=1, keepdims=True) - count * mean**2) / (count - 1)
    gain = 1 / (xp.sqrt(xp.clip(variance, min=1e-20)) + 1e-5)
    return gain, -mean * gain
