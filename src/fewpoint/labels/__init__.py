"""Which points have a class, and the names, codes and colours of classes."""
