"""A finished training run."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from neurosar.findings import LEAKY, Finding, findings_in
from neurosar.models.trained import Description
from neurosar.network.readout import Readout
from neurosar.runs.task_metrics import metric
from neurosar.support.overwriting import check_output
from neurosar.support.text import bullets, paragraphs, table
from neurosar.training.curves import save_curves
from neurosar.training.epoch import shown
from neurosar.training.evaluation import Evaluation
from neurosar.training.loop import Fitted
from neurosar.training.model_file import save_model


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Training(Fitted):
    """What `neurosar.train` returns. Printing it gives the summary.

    Attributes:
        model: The module, on the CPU and in eval mode, with the weights of the best epoch.
        settings: The settings that it was trained with.
        history: The figures of each epoch.
        best_epoch: The number of the epoch whose weights were kept, from 1.
        validation: The scores on the held-out samples, or None if there were none.
        test: The scores on the test data, or None if there was none.
        resumed_after: The number of epochs that an earlier run had finished.
        notes: What the data and the hooks have to say about the run.
        readout: What the output was trained to mean. `convert` takes it as its `readout`.
        description: What the checkpoint says about its model.
        unlisted: What the checkpoint's record of the training holds beyond `as_json`.

    Example:
        ```python
        result = neurosar.train("data.h5", preset="compact", epochs=20)
        print(result.test.macro.f1, result.history[-1].loss)
        result.save("model.pt")
        result.save_curves("curves.png")
        ```
    """

    description: Description
    readout: Readout = field(default_factory=Readout)
    unlisted: dict[str, str] = field(default_factory=dict)

    @property
    def classes(self) -> list[str]:
        """The names of the classes, in the order of the model's outputs."""
        return self.description.classes

    @property
    def parameters(self) -> int:
        """The number of the model's parameters."""
        return sum(each.numel() for each in self.model.parameters())

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The reasons to doubt the scores."""
        return findings_in([*self.notes, *[LEAKY] * self.description.training["leaky"]])

    @property
    def _scored(self) -> dict[str, Evaluation]:
        parts = {"validation": self.validation, "test": self.test}
        return {name: found for name, found in parts.items() if found}

    def as_json(self) -> dict[str, Any]:
        """Give the settings, scores, confusion matrices and curves as plain values."""
        return {
            **self.description.training,
            "model": self.description.model or self.description.own_model,
            "arguments": self.description.arguments,
            "parameters": self.parameters,
            "classes": self.classes,
            "readout": str(self.readout),
            "step_time": self.description.step_time,
            "best_epoch": self.best_epoch,
            "validation": None,
            "test": None,
            **{name: found.as_json(len(self.classes)) for name, found in self._scored.items()},
            "notes": list(map(str, self.notes)),
            "findings": [[each.code, str(each)] for each in self.findings],
            "history": [asdict(epoch) for epoch in self.history],
        }

    def save(self, path: str | Path) -> None:
        """Write the checkpoint that `neurosar.convert` takes."""
        check_output(path, self)
        described = self.description.model_copy(update={"training": self.as_json() | self.unlisted})
        save_model(self.model, described, Path(path))

    def save_curves(self, path: str | Path) -> None:
        """Write the loss and the metrics over the epochs as .png, .svg, .pdf or .csv."""
        check_output(path, self)
        save_curves(self.history, self.best_epoch, Path(path))

    def __repr__(self) -> str:
        return f"<Training of {len(self.history)} epochs, keeping epoch {self.best_epoch}>"

    def __str__(self) -> str:
        facts = self.as_json()
        by = self.settings.best_by.lstrip("+-")
        why = f"the best by validation {by}" if self.validation and by != "last" else "the last"
        heading = (
            f"Trained {facts['model']} ({self.parameters:,} parameters) on {facts['samples']:,} "
            f"{'synthetic ' * facts['synthetic']}samples of {facts['data']}.\n"
            f"Kept epoch {self.best_epoch} of {len(self.history)}, {why}."
        )
        heading += f" Its readout gives {self.readout.described()}." * bool(self.readout.words)
        notes = list(self.notes)
        if not self._scored:
            return paragraphs(
                heading, "Nothing was held out, so there are no scores.", bullets(notes)
            )
        for name, found in self._scored.items():
            if found.has_classes and found.accuracy <= found.majority_baseline:
                notes.append(f"On the {name} data it does not beat the majority baseline.")
            if not found.has_classes and found.metrics.get("r2", 1) <= 0:
                notes.append(f"On the {name} data it does not beat the targets' mean.")
        notes += [LEAKY] * facts["leaky"]
        if not self.test:
            notes.append("Validation scores flatter the epoch that they chose. Give --test too.")
        return paragraphs(heading, *self._of_metrics(), *self._of_classes(), bullets(notes))

    def _of_metrics(self) -> list[str]:
        first = next(iter(self._scored.values()))
        if not (names := list(self.history[-1].metrics if first.has_classes else first.metrics)):
            return []
        rows = [
            [f"{part} ({found.samples:,})"]
            + [shown(x, found.metrics[x]) if x in found.metrics else "" for x in names]
            for part, found in self._scored.items()
        ]
        return [table(["Samples", *(metric(name).heading for name in names)], rows)]

    def _of_classes(self) -> list[str]:
        if self.readout.task == "regression":
            return []
        scores, recalls = [], []
        for name, found in self._scored.items():
            first = [f"{name} ({found.samples:,})", *_percent(found.accuracy)]
            first += _percent(found.majority_baseline)
            for start, average, each in (
                (first, "weighted", found.weighted),
                ([""] * 3, "macro", found.macro),
            ):
                scores.append([*start, average, *_percent(each.precision, each.recall, each.f1)])
            confusion = found.confusion(len(self.classes))
            recalls.append([f"{row[i]:,} of {row.sum():,}" for i, row in enumerate(confusion)])
        header = ["Samples", "accuracy", "majority", "average", "precision", "recall", "F1"]
        by_class = table(["Recognised", *self._scored], zip(self.classes, *recalls, strict=True))
        return [table(header, scores), by_class]


def _percent(*shares: float) -> list[str]:
    return [f"{share:.1%}" for share in shares]
