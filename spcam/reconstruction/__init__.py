"""From readings to images."""

ITERATIVE = ("tv", "lsqr", "twist", "bm3d")
METHODS = ("net", "paper", "tikhonov", "direct", *ITERATIVE)
# These need a model from `spcam train`. The staged ones can learn from measured pairs.
STAGED = ("tst", "fcl", "ost", "ost-aux", "dcan", "two-step-dcan", "ppb")
UNSHIPPED = ("noiseless", "dc-net", *STAGED)

# A normal deviate's absolute value, capped at twice its mean, averages this many standard deviations.
CAPPED_MEAN = 0.751
