"""The onboard service: control API, client and dashboard."""

import lazy_loader

# Lazily, because `spinal ctl estop` must not wait for the web framework or the runtime to load.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
