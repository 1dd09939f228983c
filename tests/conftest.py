from hypothesis import settings

from tests.tiny import QUICK

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

QUICK["tdrf"] = QUICK["wsme"] = {
    "classes": {"count": 15, "broad": 5, "fine": 40},
    "warm_start": {"epochs": 2, "batches": 8, "calibration_steps": 3},
    "sa": {"steps": 4, "chains": 200, "validate_every": 2, "zeta_steps": 20},
    "smc": {"particles": 2000, "tolerance": 0.03},
}
