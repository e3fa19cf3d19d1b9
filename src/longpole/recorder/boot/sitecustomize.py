"""Starts longpole's probe in a Python whose PYTHONPATH has this folder, then steps aside.

Any Python at all may run this file, 2.7 included, so it uses nothing that they do not all have.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
_boot = None
try:
    if sys.version_info >= (3, 10):  # noqa: UP036
        _boot = __import__("_longpole_boot")
finally:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]
    sys.path_importer_cache.pop(_here, None)

# The program's own sitecustomize takes our place, as if we had never been on the path.
_ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if "sitecustomize" not in str(error):
        raise
    sys.modules["sitecustomize"] = _ours
finally:
    if _boot is not None:
        _boot.start()
