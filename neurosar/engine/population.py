"""One layer of neurons with its synapses, ready for the kernel."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import partial, reduce
from threading import Lock
from typing import Any

import numpy as np

from neurosar.engine import neuron_kernels as nk
from neurosar.engine.batch import Batch, Reader, Stage, Values
from neurosar.engine.dealing import WORTH_WAKING, at_once, shares_of
from neurosar.engine.lanes import Lanes, aligned_zeros, round_up
from neurosar.engine.layer_kernels import advance
from neurosar.engine.methods import Method, quickest
from neurosar.engine.neuron_lanes import neuron_lanes
from neurosar.engine.scratch import BLOCK_SUMS, CHUNK, Scratch
from neurosar.engine.shuffles import ROOM, SHUFFLED_UNITS
from neurosar.engine.simd import LANES, WORD
from neurosar.engine.slots import TILE, Slots
from neurosar.engine.tables import Wired
from neurosar.engine.train_kernels import spiking_share
from neurosar.engine.walks import MAX_SPAN
from neurosar.engine.weighed import Weighed
from neurosar.network.neurons import Neurons

_CODE_BYTES = 1 << 18
"""How many bytes of codes are prepared at once."""
_WATCHED = 128
"""So many inputs tell how busy all are."""
_USUAL_SHARE, _CYCLES_PER_BLOCK = 0.15, 12
_Part = tuple[np.ndarray, nk.State]


class Population:
    def __init__(
        self,
        node: Neurons,
        lanes: Lanes,
        start: int,
        activity: int,
        wired: Sequence[Wired],
        methods: Sequence[Method],
        feeds_itself: bool,
    ) -> None:
        """It sums its input by the first of the `methods`."""
        self.node, self.lanes, self.feeds_itself = node, lanes, feeds_itself
        synapses, self.extra_sources = [each for each, _ in wired], list(node.sources)
        for each in synapses:
            self.extra_sources.remove(each.name)
        self.dtype = np.int32 if node.is_integer else np.float32
        self._laid_out = partial(neuron_lanes, node, lanes, start, activity, synapses)
        self._use(methods[0])
        # The spikes on a loop are not there to be looked at.
        self._methods = methods[:1] if feeds_itself else methods
        self._variants: dict[int, Population] = {}
        self._building = Lock()
        if len(self._methods) > 1:
            sources = np.concatenate([addresses.ravel() for _, addresses in wired])
            self._watched = np.sort(np.random.default_rng(0).choice(sources, _WATCHED))

    def _use(self, method: Method) -> None:
        self.lookups = method.build()
        self.neurons = self._laid_out(self.lookups)
        self.is_narrow = self.neurons.narrow_parameters.size > 0
        self.codes = len(self.lookups.real_bits) * 8
        together = _CODE_BYTES // (TILE * (self.codes + WORD)) + 1
        least = CHUNK if self.lanes.units < CHUNK * TILE else 1
        self.together = round_up(together, 2 * method.tiles if method.tiles > 1 else least)
        self._spare: list[Scratch] = []
        self.bundles = len(self.lookups.bundle_segments) - 1
        updating = _CYCLES_PER_BLOCK * self.lanes.unit_width / LANES
        self.cycles = (method.cycles(_USUAL_SHARE) + updating) * self.lanes.units * TILE
        """A guess at the time of a tile."""

    def suited_to(self, batch: Batch, usual: "Population | None" = None) -> "Population":
        """The same neurons, with the method that is quickest for the spikes that reach them.

        Close calls go to the method of `usual`, or else to the first.
        """
        if len(self._methods) == 1:
            return self
        busy = spiking_share(batch.trains, batch.slots.tiles, self._watched)
        known = next((key for key, each in [*self._variants.items()] if each is usual), 0)
        index = quickest(self._methods, busy, known, len(batch.slots.tiles))
        with self._building:  # else each thread's first batch would build tables of its own
            if index and index not in self._variants:
                (variant := copy(self))._use(self._methods[index])
                self._variants[index] = variant
        return self._variants.get(index, self)

    def prepare(
        self, batch: Batch, extra: Sequence[Values | Reader], currents: bool, voltages: bool
    ) -> Stage:
        """`extra` is the input that comes through no table: whole, or else step by step."""
        readers = [each for each in extra if callable(each)]
        slots, lanes, name = batch.slots, self.lanes, self.node.name
        only = extra[0] if len(extra) == 1 else None
        fused = only if isinstance(only, Weighed) and only.synapses.layout == lanes else None
        fused = fused if fused and fused.synapses.dtype == self.dtype else None
        room = fused.room(slots) if fused else self.extra(batch, extra)
        state = self.state(batch, *room, currents, voltages)
        traces = state.u_trace, state.v_trace, state.sent
        sent: dict[str, np.ndarray] = {}

        def in_pieces(parts: list[_Part]) -> Iterator[_Part]:
            for tiles, own in parts:
                for piece in fused.pieces(slots, tiles, *room) if fused else [tiles]:
                    yield piece, own

        def run(step: int | None) -> None:
            if step is not None and readers:
                arriving = reduce(np.add, [read(step) for read in readers])
                state.extra[...] = lanes.to_lanes(arriving, self.dtype)
            parts = [(slots.tiles_of(step), state)]
            if batch.resumes and not slots.groups:  # the kernel then holds one sample's state
                each = (array.reshape(slots.of.shape[1], -1) for array in (slots.tiles, state.held))
                parts = [(at, state._replace(held=held)) for at, held in zip(*each, strict=True)]
            for part in in_pieces(parts):
                self._advance(batch, *part)
            if fused and step in (None, len(slots.of) - 1):
                fused.synapses.spare_rooms.append(room[0])
            for trace, kept in zip(traces, (batch.currents, batch.voltages, sent), strict=True):
                if not trace.size:
                    continue
                if not step:
                    kept[name] = lanes.to_neurons(trace)
                elif not np.may_share_memory(kept[name], trace):
                    kept[name][slots.of[step]] = lanes.to_neurons(trace[slots.of[step]])
            if self.node.sources == (name,):  # it stands for a weighted sum
                batch.values[name] = Values(batch.currents[name])
            elif sent:
                batch.values[name] = Values(sent[name])

        return run

    def _advance(self, batch: Batch, tiles: np.ndarray, state: nk.State) -> None:
        overflows = np.zeros((batch.threads * (batch.threads > 1), len(state.overflows)), np.int64)
        calls = self.calls(batch, tiles, state, overflows, WORTH_WAKING)
        if not at_once(advance, calls):
            self.is_narrow = False  # later batches would most likely fail too
            self._advance(batch, tiles, state)
            return
        self._spare += (each for arguments in calls for each in arguments if type(each) is Scratch)
        if len(overflows):
            np.add(state.overflows, overflows.sum(0), out=state.overflows)

    def calls(
        self, batch: Batch, tiles: np.ndarray, state: nk.State, overflows: np.ndarray, least: float
    ) -> list[tuple[Any, ...]]:
        """The arguments for each share of the layer, which takes at least so many cycles.

        Each counts in a row of `overflows`, and there are no more shares than rows. Without rows,
        the layer is whole.
        """
        slots = batch.slots
        most = min(len(overflows), self.most_shares, int(self.cycles * len(tiles) / least))
        shares = zip(shares_of(self.lanes, self.bundles, max(most, 1)), overflows, strict=False)
        states = [state._replace(share=share, overflows=row) for share, row in shares] or [state]
        is_short = len(slots.of) <= TILE and not (slots.groups or batch.resumes)
        is_narrow = self.is_narrow and is_short and not (state.u_trace.size or state.v_trace.size)
        room = slots.groups if self.feeds_itself else min(self.together, len(slots.tiles))
        return [self.arguments(batch, tiles, x, self.scratch(room, is_narrow)) for x in states]

    @property
    def most_shares(self) -> int:
        return 1 if self.feeds_itself else self.lanes.height * self.bundles

    def arguments(
        self, batch: Batch, tiles: np.ndarray, state: nk.State, scratch: Scratch
    ) -> tuple[Any, ...]:
        """What `advance` takes."""
        layer = self.lookups, self.neurons, state, scratch, self.neurons.code or None
        return batch.trains, tiles, batch.slots.restarts, *layer

    def state(
        self, batch: Batch, extra: np.ndarray, rows: np.ndarray, currents: bool, voltages: bool
    ) -> nk.State:
        slots, size, name = batch.slots, self.lanes.size, self.node.name
        total = len(slots.step)
        u, v, sent = (
            aligned_zeros((total, size), self.dtype) if wanted else np.zeros((0, 0), self.dtype)
            for wanted in (currents, voltages, self.node.is_graded)
        )
        copies = TILE * slots.groups or (
            slots.of.shape[1] if batch.resumes else slots.carries_state
        )
        held = aligned_zeros((self.neurons.states * size * copies,), self.dtype)
        if batch.resumes:
            batch.held[name] = held
            self.recall(batch)
        group_tiles = len(slots.restarts) // slots.groups if slots.groups else 0
        steps = batch.past.steps + slots.step if batch.resumes else slots.step
        overflows = batch.overflows.setdefault(name, np.zeros(total, np.int64))
        used = min(slots.of.shape[1], TILE) if slots.groups else TILE
        whole = 0, self.lanes.units, 0, self.bundles
        return nk.State(held, group_tiles, extra, rows, u, v, sent, steps, overflows, used, whole)

    def recall(self, batch: Batch) -> None:
        """Give the kernel the state that earlier steps left, or else that at rest."""
        neurons, name = self.neurons, self.node.name
        kept = batch.past.before.get(name, 0)
        if neurons.code and name not in batch.past.before:  # a program's first rows
            table = neurons.parameters.reshape(len(neurons.parameters), neurons.width // LANES, -1)
            kept = table[neurons.parameter_rows, :, : neurons.states * LANES].swapaxes(0, 1)
            kept = kept.reshape(-1, neurons.states, LANES)
        held = self._in_order(batch.held[name], batch.slots)
        ordered = np.zeros(held.shape, self.dtype)
        ordered.reshape(-1, *held.shape[2:])[: batch.slots.of.shape[1]] = kept
        held[...] = ordered

    def by_sample(self, held: np.ndarray, slots: Slots) -> np.ndarray:
        """A copy of the kernel's state as [samples, blocks of all units, states, LANES]."""
        ordered = self._in_order(held, slots).copy()
        return ordered.reshape(-1, *ordered.shape[2:])[: slots.of.shape[1]]

    def _in_order(self, held: np.ndarray, slots: Slots) -> np.ndarray:
        """A view of it as [groups, samples of a group, blocks of all units, states, LANES]."""
        blocks, states = self.lanes.size // LANES, self.neurons.states
        if not slots.groups:
            return held.reshape(1, -1, blocks, states, LANES)
        if self.neurons.code:
            return held.reshape(-1, blocks, TILE, states, LANES).transpose(0, 2, 1, 3, 4)
        return held.reshape(-1, blocks, states, TILE, LANES).transpose(0, 3, 1, 2, 4)

    def scratch(self, tiles: int, is_narrow: bool) -> Scratch:
        """Working memory, taken from an earlier batch if that fits and no other thread has it."""
        with suppress(IndexError):
            spare = self._spare.pop()
            if (len(spare.codes), spare.narrow_sums.size > 0) == (tiles, is_narrow):
                return spare
        # An odd number of cache lines, with room to read a whole word past the last code.
        codes = np.zeros((tiles, TILE, round_up(self.codes + WORD, 2 * WORD) + WORD), np.uint8)
        listed = codes.size * (len(self.lookups.lists.runs) > 0)
        segments = np.diff(self.lookups.bundle_segments).max()
        has_shuffles = self.lookups.shuffles.tables.size > 0
        sums = BLOCK_SUMS * (SHUFFLED_UNITS // CHUNK if has_shuffles else self.lookups.bundle)
        return Scratch(
            aligned_zeros((self.codes * 8 + WORD,), np.uint8),
            codes,
            codes.view(np.int64),
            np.empty((CHUNK + MAX_SPAN - 1, TILE), np.int64),
            np.empty(listed * 4 + WORD, np.uint16),  # at most half of the inputs
            np.zeros(listed // 8, np.int64),
            aligned_zeros((segments * TILE * (MAX_SPAN - 1) * LANES,), self.lookups.tables.dtype),
            aligned_zeros((sums,), self.dtype),
            aligned_zeros((sums * is_narrow,), self.lookups.tables.dtype),
            aligned_zeros((ROOM * has_shuffles,), self.lookups.tables.dtype),
        )

    def extra(
        self, batch: Batch, given: Sequence[Values | Reader]
    ) -> tuple[np.ndarray, np.ndarray]:
        slots, extra = batch.slots, [each for each in given if isinstance(each, Values)]
        if not extra:
            samples = slots.of.shape[1] if given else 0
            return np.zeros((samples, self.lanes.size), self.dtype), slots.sample
        if all(values.static for values in extra):
            rows, row_of = [values.rows for values in extra], slots.sample
        else:
            rows, row_of = [values.per_slot(slots) for values in extra], np.arange(len(slots.step))
        return self.lanes.to_lanes(reduce(np.add, rows), self.dtype), row_of
