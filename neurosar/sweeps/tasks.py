"""Doing one step, in whichever process it was sent to."""

import traceback
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from threading import Lock

from filelock import FileLock
from threadpoolctl import threadpool_limits

from neurosar.errors import NeurosarError
from neurosar.findings import NeurosarWarning, notes_to_store
from neurosar.runs.provenance import file_hash
from neurosar.support.files import stamp, write_text
from neurosar.sweeps.held import Held
from neurosar.sweeps.model_imports import afresh
from neurosar.sweeps.steps import Source, Step
from neurosar.sweeps.store import LOG, Record, Store, has_product

# torch's generator and its number of threads belong to the process, and a Dask worker has threads.
_ONE_AT_A_TIME = Lock()


def attempt(step: Step, store: Store) -> str | None:
    """Do a step, and give the reason why it failed, or None."""
    try:
        _perform(step, store)
    except (NeurosarError, OSError) as error:
        return str(error)
    except (Exception, SystemExit) as error:  # users' models can raise anything
        details = store.folder(step) / "error.txt"
        write_text(details, traceback.format_exc())
        return f"{type(error).__name__}: {error}. See {details}."
    return None


def _perform(step: Step, store: Store) -> None:
    folder, product = store.folder(step), store.product(step) if step.product else None
    if not folder.is_dir():
        raise NeurosarError(
            f"The worker cannot see {folder}. The output folder and the input files must have the "
            "same paths on every machine."
        )
    # The worker of a killed driver, or another sweep, may be at this very step.
    with _ONE_AT_A_TIME, FileLock(folder / ".lock"):
        record = store.record(step)
        if record and (product is None or has_product(record, product)):
            return
        for left in folder.glob(".*.part"):
            left.unlink()
        if record and product:
            product.unlink(missing_ok=True)
        _require_unchanged(step)
        arguments = {name: _as_passed(value, store) for name, value in step.given.items()}
        with (
            (folder / LOG).open("a", 1, "utf-8") as log,
            redirect_stdout(log),
            threadpool_limits(step.threads, "blas"),
            afresh(name for source in step.sources for name in source.modules),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore", NeurosarWarning)  # the sweep gives its own
            outcome = step.work(product, **arguments)
        _require_unchanged(step, product)
        Record(
            inputs=step.inputs,
            figures=dict(outcome.figures),
            notes=notes_to_store(outcome.notes),
            product_hash=file_hash(product) if product and product.exists() else None,
        ).save(folder)


def _as_passed(value: object, store: Store) -> object:
    """A step's function gets the user's files, and other steps' products, by their paths."""
    if isinstance(value, Step):
        return str(store.product(value))
    return value.given if isinstance(value, Source | Held) else value


def _require_unchanged(step: Step, written: Path | None = None) -> None:
    """Refuse a step whose files have changed, and delete what was `written` from them."""
    for source in step.sources:
        for path, expected in source.stamps.items():
            if stamp(path) != expected:
                if written:
                    for tainted in written.parent.glob(f"{written.name}*"):
                        tainted.unlink()
                raise NeurosarError(f"{path} changed while the sweep ran. Run it again.")
