"""Refuse a training run that will not fit in memory, before its long work."""

import psutil

from ebm_lm.errors import InputError
from ebm_lm.tdrf.features import Features
from ebm_lm.tdrf.templates import Template
from ebm_lm.text.sentences import Sentences
from ebm_lm.threads import local_processes, thread_count

# Bytes at the peak, beyond what is in use already. Fitted to runs on 0.9 and 12.5 million words.
_FOR_A_FEATURE = 115
_FOR_A_FEATURE_AND_THREAD = 6
_FOR_A_SLOT = 30
_FOR_A_WORD = 50
_CUTOFFS = (2, 3, 5, 10, 30)


def peak_bytes(features: Features, text: Sentences) -> int:
    slots = sum(columns.size for columns in features.instances)
    each = _FOR_A_FEATURE + _FOR_A_FEATURE_AND_THREAD * thread_count()
    return each * features.size + _FOR_A_SLOT * slots + _FOR_A_WORD * len(text.tokens)


def check_memory(features: Features, text: Sentences) -> None:
    free = psutil.virtual_memory().available // local_processes()
    if peak_bytes(features, text) <= free:
        return
    remedy = "Use less text, or fewer templates."
    for cutoff in _CUTOFFS:
        cut = [Template(each.pattern, max(each.cutoff, cutoff)) for each in features.templates]
        if peak_bytes(Features.collect(cut, features.classes, text), text) <= free:
            remedy = f"They would fit with --set cutoff={cutoff}."
            break
    raise InputError(
        f"{features.size - 1:,} features need about {peak_bytes(features, text) / 1e9:.1f} GB to "
        f"train, and {free / 1e9:.1f} GB is free. {remedy}"
    )
