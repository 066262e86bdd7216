"""The training loop."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from neurosar.data.dataset import Dataset
from neurosar.errors import NeurosarError
from neurosar.training.epoch import Epoch
from neurosar.training.evaluation import Evaluation, evaluate
from neurosar.training.forward import checked_forward
from neurosar.training.hooks import Batch, Hook, Session
from neurosar.training.memory import reusing_memory
from neurosar.training.methods import class_weights
from neurosar.training.resuming import Journal
from neurosar.training.samples import Batches
from neurosar.training.seeding import seed_of, seeded
from neurosar.training.settings import Settings
from neurosar.training.task import Answers, Task, joined

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Fitted:
    """What the loop returns. `Training` extends it, and describes its attributes."""

    model: nn.Module
    settings: Settings
    history: list[Epoch]
    best_epoch: int
    validation: Evaluation | None
    test: Evaluation | None
    resumed_after: int = 0
    notes: Sequence[str] = ()


def fit(
    model: nn.Module,
    training: Dataset,
    validation: Dataset | None,
    settings: Settings,
    hooks: Sequence[Hook] = (),
    *,
    task: Task | None = None,
    redraw: Callable[[int], Dataset] | None = None,
    test: Dataset | None = None,
    unsplit: Dataset | None = None,
    device: str = "cpu",
    output: int | str = 0,
    journal: Path | None = None,
    progress: Callable[[int, int], None] | None = None,
    on_epoch: Callable[[Epoch], None] | None = None,
) -> Fitted:
    """Train `model` in place on samples whose labels suit the task, by default class numbers.

    `output` says which of the things that forward returns is read out. `redraw` gives an epoch's
    training data for a seed. `journal` is a file that keeps the state after each epoch. If it
    exists, the run goes on from it.
    """
    place = find_device(device)
    with seeded(settings.seed, place), reusing_memory():
        if task is None:
            forward = checked_forward(model.cpu(), training.arrays[0].shape[1:], settings, output)
            task = Task(forward, forward.outlet.usual)
        parts = training, validation
        log = journal and Journal(journal, model, parts, settings, hooks, output, task)
        session = Session(model.to(place), task.forward, settings, training, output, unsplit)
        with _entered([hook.running(session) for hook in hooks]):
            loop = _Loop(session, task, validation, hooks, place, progress)
            if log and (state := log.read()):
                loop.load_state_dict(state)
            resumed_after = len(loop.history)
            _log.info("Training epochs %d to %d on %s", resumed_after + 1, settings.epochs, place)
            while len(loop.history) < settings.epochs:
                number = len(loop.history) + 1
                loop.run_epoch(redraw(seed_of(settings.seed, 0, number)) if redraw else training)
                if log:
                    log.write(loop.state_dict())
                if on_epoch:
                    on_epoch(loop.history[-1])
            model.load_state_dict(loop.best_weights)
        best = loop.best.epoch
        _log.info("Keeping the weights of epoch %d", best)
        torch.manual_seed(seed_of(settings.seed, 0, 0))
        for hook in hooks:
            hook.finalise(model.eval())
        model.eval()
        with _entered([hook.scoring() for hook in hooks]):
            validated, tested = (
                evaluate(task, loop.batches(data), place) if data else None
                for data in (validation, test)
            )
    model.cpu().zero_grad()
    notes = [note for hook in hooks for note in hook.notes()]
    return Fitted(model, settings, loop.history, best, validated, tested, resumed_after, notes)


def find_device(name: str) -> torch.device:
    name = str(name).strip().lower()
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name == "auto":
        name = gpus[0] if gpus else "cpu"
    if name not in ("cpu", *gpus, *["cuda"] * bool(gpus)):
        raise NeurosarError(
            f"There is no device '{name}' here. Choose from: {', '.join(['auto', 'cpu', *gpus])}."
        )
    return torch.device(name)


@contextmanager
def _entered(contexts: Sequence[AbstractContextManager[object]]) -> Iterator[None]:
    with ExitStack() as stack:
        for context in contexts:
            stack.enter_context(context)
        yield


class _Loop:
    def __init__(
        self,
        session: Session,
        task: Task,
        validation: Dataset | None,
        hooks: Sequence[Hook],
        device: torch.device,
        progress: Callable[[int, int], None] | None,
    ) -> None:
        self.model, self.task, self.settings = session.model, task, session.settings
        self.validation, self.hooks, self.device, self.progress = (
            validation,
            hooks,
            device,
            progress,
        )
        self.weights = None
        if self.settings.class_weights:
            labels = torch.as_tensor(session.training.labels)
            classes = task.readout.classes(task.forward.outlet.shape) or 0
            self.weights = class_weights(labels, classes).to(device)
        self.optimiser = self.settings.method("optimiser")(
            [each for each in self.model.parameters() if each.requires_grad],
            lr=self.settings.learning_rate,
            weight_decay=self.settings.weight_decay,
        )
        self.rates = [group["lr"] for group in self.optimiser.param_groups]
        self.history: list[Epoch] = []
        self.best_weights: dict[str, torch.Tensor] = {}
        self.per_epoch = sum(x.arrays[0].shape[0] for x in (session.training, validation) if x)
        self.seen = 0

    @property
    def best(self) -> Epoch:
        warm_up = max((hook.warm_up for hook in self.hooks), default=0)
        epochs = self.history[int(warm_up * self.settings.epochs) :] or self.history[-1:]
        return max(epochs, key=lambda epoch: epoch.merit(self.settings.best_by))

    def batches(self, data: Dataset, padded_to: int = 0) -> Batches:
        forward, has_step_labels = self.task.forward, self.task.readout.is_per_step
        padded_to = max(padded_to, forward.fixed_steps or 0)
        is_padded = data.lengths is not None or data.arrays[0].shape[1] < padded_to
        if padded_to and data.images is None and is_padded and not self.task.keeps_steps:
            raise NeurosarError(
                f"The model has to run {padded_to:,} steps in each pass here, and reduces them "
                "itself, so padding would count. Return the steps from forward, or give all "
                "samples one length with steps (--steps)."
            )
        return Batches(data, self.settings, forward.shape, has_step_labels, padded_to)

    def run_epoch(self, data: Dataset) -> None:
        settings, number = self.settings, len(self.history) + 1
        self.seen = (number - 1) * self.per_epoch
        longest = data.arrays[0].shape[1] if data.images is None else 0
        training = self.batches(data, max((x.padded_steps(longest) for x in self.hooks), default=0))
        torch.manual_seed(seed_of(settings.seed, number, 0))
        batches = list(torch.randperm(len(training)).split(settings.batch_size))
        if len(batches[-1]) == 1 < settings.batch_size:  # BatchNorm1d cannot train on one sample
            batches[-2:] = [torch.cat(batches[-2:])]
        self.model.train()
        totals, answers = np.zeros(3), []
        for index, rows in enumerate(batches):
            done = (number - 1 + index / len(batches)) / settings.epochs
            seed = seed_of(settings.seed, number, index + 1)
            sums, answered = self._step(training, rows.numpy(), seed, done)
            totals += sums
            answers.append(answered)
            self._advance(len(rows))
        # Neurons that get NaN stay silent, so the loss need not show it.
        for name, parameter in self.model.named_parameters():
            self._require_finite(f"'{name}'", parameter)
        self.model.eval()
        with _entered([hook.validating() for hook in self.hooks]):
            figures = float(totals[0] / totals[2]), float(totals[1] / len(training))
            self.history.append(self._scored(number, *figures, joined(answers)))
            if self.best.epoch == number:
                self.best_weights = {
                    name: tensor.to("cpu", copy=True)
                    for name, tensor in self.model.state_dict().items()
                }

    def _scored(self, number: int, loss: float, penalty: float, answers: Answers) -> Epoch:
        task, by = self.task, self.settings.best_by
        metrics = task.metrics(answers)
        epoch = Epoch(
            number, loss, penalty, metrics.get("accuracy"), metrics=task.followed(metrics, by)
        )
        if not self.validation:
            return epoch
        found = evaluate(task, self.batches(self.validation), self.device, self._advance)
        return replace(
            epoch,
            validation_loss=found.loss,
            validation_accuracy=found.metrics.get("accuracy"),
            validation_macro_f1=found.macro.f1 if found.has_classes else None,
            validation_metrics=task.followed(found.metrics, by),
        )

    def _step(
        self, training: Batches, rows: np.ndarray, seed: int, done: float
    ) -> tuple[list[float], Answers]:
        """Train on a batch. Give its sums of loss, penalty and scored labels, and its answers."""

        def prepared(samples: torch.Tensor) -> torch.Tensor:
            for hook in self.hooks:
                hook.before_batch(done)
                samples = hook.augment(samples)
            return samples

        torch.manual_seed(seed)
        for group, rate in zip(self.optimiser.param_groups, self.rates, strict=True):
            group["lr"] = rate * self.settings.method("schedule")(done)
        given = training.of(rows, seed, prepared).to(self.device)
        with self._failing_plainly():
            batch = Batch(given.inputs, given.labels, self.task.output(given), done, given.lengths)
        losses, count = self.task.losses(self.settings, batch.output, given, self.weights)
        loss = losses.mean()
        penalty = torch.zeros_like(loss) + sum(hook.penalty(batch) for hook in self.hooks)
        self._require_finite("The loss", loss + penalty)
        self.optimiser.zero_grad()
        with self._failing_plainly():
            (loss + penalty).backward()
        self.optimiser.step()
        for hook in self.hooks:
            hook.after_batch()
        sums = [loss.item() * count, penalty.item() * len(rows), count]
        return sums, self.task.answers(batch.output, given)

    @contextmanager
    def _failing_plainly(self) -> Iterator[None]:
        """Explain what the trial in eval mode cannot show, such as a lack of memory."""
        try:
            yield
        except (RuntimeError, ValueError, IndexError) as error:
            raise NeurosarError(
                f"{type(self.model).__name__} fails in training with --batch-size "
                f"{self.settings.batch_size} and --steps {self.settings.steps}: {error}"
            ) from error

    def _require_finite(self, what: str, values: torch.Tensor) -> None:
        if not values.isfinite().all():
            raise NeurosarError(
                f"{what} is NaN or infinite in epoch {len(self.history) + 1}. Check the data, "
                f"or lower the learning rate from {self.settings.learning_rate:g}."
            )

    def _advance(self, samples: int) -> None:
        self.seen += samples
        if self.progress:
            total = self.settings.epochs * self.per_epoch
            self.progress(min(self.seen, total), total)

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": self.model.state_dict(),
            "best_weights": self.best_weights,
            "optimiser": self.optimiser.state_dict(),
            "hooks": [hook.state_dict() for hook in self.hooks],
            "history": [asdict(epoch) for epoch in self.history],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["weights"])
        self.optimiser.load_state_dict(state["optimiser"])
        for hook, own in zip(self.hooks, state["hooks"], strict=True):
            hook.load_state_dict(own)
        self.best_weights = state["best_weights"]
        self.history = [Epoch(**epoch) for epoch in state["history"]]
