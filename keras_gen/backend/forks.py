"""A backend's threads do not survive a fork, so a forked process would wait for them forever."""

import os

_owner: int | None = None


def claim_backend() -> None:
    """Before any computation. The first process to call it owns the backend."""
    global _owner
    _owner = _owner or os.getpid()
    if _owner != os.getpid():
        raise RuntimeError(
            "This process was forked from one that had already used a model, and the backend would "
            'hang in it. Start workers with multiprocessing.get_context("spawn"), and load the '
            "model in each."
        )
