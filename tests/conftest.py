import os
from importlib import import_module
from pathlib import Path

# Inherited by every process that a test starts. NumPy reads them as it loads, so they precede all imports.
os.environ.setdefault("SPCAM_CACHE", str(Path(__file__).parents[1] / ".pytest_cache" / "spcam"))
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads spin, which starves a busy machine
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

if os.name == "nt":  # pytest-qt loads PyQt5 into this process, and these two must come first
    import_module("torch")
    import_module("onnxruntime")
