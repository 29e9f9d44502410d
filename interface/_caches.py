"""Somewhere to keep compiled code, for a user with no writable home, as in many containers."""

import atexit
import os
import shlex
import shutil
import tempfile
from pathlib import Path


def provide_caches() -> None:
    """Before numba, PyTensor and Matplotlib are imported, which read these variables once."""
    if os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111, as Path raises with no home
        return
    # New and private, since these caches are code that another user could otherwise replace.
    try:
        folder = Path(tempfile.mkdtemp(prefix="cotarget-"))
    except OSError:  # nothing at all is writable; what compiles nothing still runs
        return
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    if not os.access(Path(__file__).parent, os.W_OK):
        os.environ.setdefault("NUMBA_CACHE_DIR", str(folder / "numba"))
    os.environ.setdefault("MPLCONFIGDIR", str(folder / "matplotlib"))
    # Of two values for one flag, PyTensor takes the later.
    own = os.environ.get("PYTENSOR_FLAGS", "")
    os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={shlex.quote(str(folder))},{own}"
