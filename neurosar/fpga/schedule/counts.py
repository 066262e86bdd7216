"""The counts of what a stage, a layer and a network do for a whole batch."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from neurosar.fpga.design import Design, Plan

Data = Literal["weights", "activations", "partial sums"]
Level = Literal["dram", "ram"]
Direction = Literal["read", "write"]

DRAM, STORE = "dram", "store"


class Access(NamedTuple):
    """The reads or the writes of one kind of data in one memory. A complex number is two words."""

    memory: str
    """This is `DRAM`, `STORE`, or the name of an on-chip buffer."""
    direction: Direction
    data: Data
    words: int
    word_bits: int

    @property
    def level(self) -> Level:
        return "dram" if self.memory == DRAM else "ram"

    def split(self, in_store: int) -> list["Access"]:
        """Divides the words between the DRAM and the store, and leaves out one that gets none."""
        words = {DRAM: self.words - in_store, STORE: in_store}
        return [self._replace(memory=name, words=each) for name, each in words.items() if each]


@dataclass(frozen=True)
class StageCounts:
    """What one stage of the pipeline does for a layer.

    In each cycle until its last job ends, a stage is busy or stalls for one of three reasons.

    Attributes:
        name: The stage, such as "load inputs" or "multiply".
        jobs: The number of its jobs.
        busy: The cycles in which it works.
        starved: The cycles in which its input is not there yet.
        blocked: The cycles in which both halves of its output buffer are taken.
        waiting_for_dram: The cycles in which another stage has the DRAM that it needs.
        multiplies: Its real multiplies. A complex product takes three.
        additions: Its real additions, apart from the one that follows each multiply.
        transforms: The whole 2-D transforms of one channel that end in this stage.
        accesses: What it reads and writes in each memory.
        spans: The cycle in which each of its first jobs starts, and the cycle after its last.
    """

    name: str
    jobs: int
    busy: int
    starved: int
    blocked: int
    waiting_for_dram: int
    multiplies: int
    additions: int
    transforms: int
    accesses: tuple[Access, ...]
    spans: tuple[tuple[int, int], ...] = field(default=(), repr=False)

    @property
    def stalls(self) -> int:
        """The cycles in which the stage waits, for any reason."""
        return self.starved + self.blocked + self.waiting_for_dram


@dataclass(frozen=True)
class Counts:
    """What one layer does for a whole batch.

    Attributes:
        cycles: The cycles from the layer's start until its last output is stored. A sum or a pool
            that is fused into a convolution has none, and is counted with that.
        stages: The counts of each stage of the pipeline.
    """

    cycles: int
    stages: tuple[StageCounts, ...]

    @property
    def multiplies(self) -> int:
        """The real multiplies of all stages."""
        return sum(stage.multiplies for stage in self.stages)

    @property
    def additions(self) -> int:
        """The real additions of all stages, apart from the one that follows each multiply."""
        return sum(stage.additions for stage in self.stages)

    def accesses(
        self, level: Level, direction: Direction | None = None, data: Data | None = None
    ) -> list[Access]:
        """Lists the accesses to "dram" or to on-chip "ram", perhaps of one direction and kind."""
        return [
            access
            for stage in self.stages
            for access in stage.accesses
            if access.level == level
            and direction in (None, access.direction)
            and data in (None, access.data)
        ]

    def words(
        self, level: Level, direction: Direction | None = None, data: Data | None = None
    ) -> int:
        """Counts the words that those `accesses` move."""
        return sum(access.words for access in self.accesses(level, direction, data))

    def bits(
        self, level: Level, direction: Direction | None = None, data: Data | None = None
    ) -> int:
        """Counts the bits that those `accesses` move."""
        return sum(each.words * each.word_bits for each in self.accesses(level, direction, data))


@dataclass(frozen=True, repr=False)
class Schedule:
    """One design at work on a whole network.

    Attributes:
        design: What is built on the FPGA.
        batch: The number of images that go through a layer together.
        plans: How each convolution and each linear layer runs, by the layer's name.
        counts: What each layer does for a whole batch, by its name.
    """

    design: Design
    batch: int
    plans: dict[str, Plan]
    counts: dict[str, Counts]

    @property
    def cycles(self) -> int:
        """The cycles that a whole batch takes."""
        return sum(each.cycles for each in self.counts.values())

    def without_timeline(self) -> "Schedule":
        """Returns the same schedule without the times of single jobs, which are long to store."""
        counts = {
            name: replace(each, stages=tuple(replace(stage, spans=()) for stage in each.stages))
            for name, each in self.counts.items()
        }
        return replace(self, counts=counts)
