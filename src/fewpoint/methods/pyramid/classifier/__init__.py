"""The classifier of the default method: ridge regression on random Fourier features, then smoothing."""
