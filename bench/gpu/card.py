"""What card this machine has, found without CuPy, which may be missing or broken.

``python -m bench.gpu.card`` prints the extra that suits the card and its driver, or nothing.
"""

import re
import subprocess
from pathlib import Path

DEVICE_FILES = Path("/dev")
_OLDEST_CARD = 70
"""The kernels use ``__match_any_sync``."""
_EXTRAS = [("cuda13", 580, 75), ("cuda12", 525, _OLDEST_CARD)]
"""Each extra, with the oldest driver that runs it and the oldest card that its NVRTC accepts."""


def _ask_driver():
    """Return what nvidia-smi says about the cards, or ``None`` if it is absent or finds none."""
    command = ["nvidia-smi", "--query-gpu=compute_cap,driver_version", "--format=csv,noheader"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=20)
    except FileNotFoundError:
        return None
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    said = done.stdout + done.stderr
    return None if "No devices were found" in said else said


def present():
    """Say whether there is any sign of a card. A driver that fails to answer is one."""
    return any(DEVICE_FILES.glob("nvidia[0-9]*")) or _ask_driver() is not None


def extra():
    """Return the extra that serves every card new enough for the kernels, or ``None``."""
    listed = re.findall(r"^(\d+)\.(\d), *(\d+)", _ask_driver() or "", re.MULTILINE)
    cards = [(int(major + minor), int(driver)) for major, minor, driver in listed]
    usable = [(card, driver) for card, driver in cards if card >= _OLDEST_CARD]
    if not usable:
        return None
    card, driver = min(usable)
    for name, oldest_driver, oldest_card in _EXTRAS:
        if driver >= oldest_driver and card >= oldest_card:
            return name
    return None


if __name__ == "__main__":
    print(extra() or "")
