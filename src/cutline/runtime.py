"""The module paths that pickles of version 0.1 name, so that those still load."""

import sys

from cutline import options
from cutline.inference import captioner, engine

for _name, _module in (("captioner", captioner), ("engine", engine), ("speed", options)):
    sys.modules[f"{__name__}.{_name}"] = _module
