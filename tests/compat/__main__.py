"""python -m tests.compat [SAMPLE]     Freezes what is new in the surface, and with a name a sample."""

import sys

from tests.compat import samples, surface

surface.grow()
for name in sys.argv[1:]:
    samples.freeze(name)
