import os

from hypothesis import settings

# Two workers share the cores, so torch's idle threads must sleep and not spin.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
