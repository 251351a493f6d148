"""One kernel launch: what was counted, and how busy that says the GPU's units were."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from slurmbench._analysis.tensor_pipe import IDLE_TENSOR_PIPE

SECTOR_BYTES, WAVEFRONT_BYTES, LANES, SCHEDULERS = 32, 128, 32, 4
# A warp that reads 16 bytes a thread needs this many sectors, so only more is surely wasted.
WIDEST_REQUEST_SECTORS = 16
# DRAM is read in lines of up to this many sectors, and a launch may read this much of code and constants.
LINE_SECTORS, CODE_BYTES = 4, 1e6
# An mma instruction keeps the tensor pipe busy for fewer cycles than this, and a wgmma for more.
LONGEST_MMA_CYCLES = 24
# Blocks' slots come first: where they set the same limit, freeing another resource gains nothing.
LIMITS = {
    "blocks_by_slots": "occupancy_block_size",
    "blocks_by_registers": "occupancy_registers",
    "blocks_by_shared_memory": "occupancy_shared_memory",
}
_REGISTERS_PER_THREAD_SLOT = 32  # with more, registers cannot fill an SM of 2,048 threads


@dataclass(frozen=True)
class Card:
    """The GPU's rates; 0 where unknown."""

    sm_count: int
    hertz: float
    bytes_per_s: float
    flops_per_s: dict[str, float]  # by dtype
    arch: int = 0

    @property
    def warps_per_scheduler(self) -> int:
        return {75: 8, 86: 12, 87: 12, 89: 12, 110: 12, 120: 12, 121: 12}.get(self.arch, 16)

    @property
    def float64_cycles(self) -> float:
        """That an SM takes for a warp's float64 instruction. Only the largest chips have many such units."""
        return {60: 1, 70: 1, 80: 1, 90: 0.5, 100: 0.5}.get(self.arch, 16)


def ratio(part: float, whole: float) -> float:
    return part / whole if whole > 0 else 0.0


def share(part: float, whole: float) -> float:
    return min(1.0, max(0.0, ratio(part, whole)))


@dataclass(frozen=True)
class KernelProfile:
    """Indexing gives a figure by its portable name, or by its name in CAUSE_COUNTERS.

    A figure that was not measured reads as 0 in sums. Ask `has` before showing or comparing it.
    """

    name: str
    seconds: float
    figures: dict[str, float]
    card: Card

    def __getitem__(self, name: str) -> float:
        return self.figures.get(name, 0.0)

    def has(self, name: str) -> bool:
        return name in self.figures

    def _moved(self, rate: str, unit_bytes: int) -> float:
        return self[rate] * (self["profiled_seconds"] or self.seconds) / unit_bytes

    @property
    def sm_cycles(self) -> float:
        """The launch's length in cycles, summed over all SMs."""
        return self.card.sm_count * (self["cycles"] or self.card.hertz * self.seconds)

    # What it moved.

    def _sectors(self, direction: str) -> float:
        rate = "gld_throughput" if direction == "load" else "gst_throughput"
        return self[f"{direction}_sectors"] or self._moved(rate, SECTOR_BYTES)

    @property
    def thread_sectors(self) -> float:
        """The sectors of global memory that threads' loads and stores asked for."""
        return self["sass_global_sectors"] or self._sectors("load") + self._sectors("store")

    @cached_property
    def global_sectors(self) -> float:
        """Bulk copies (TMA) are no thread's loads or stores. They show only in what L2 is asked for."""
        return max(self.thread_sectors, self["l2_sectors"] - self.local_sectors - self.atomic_sectors)

    @property
    def has_uncounted_loads(self) -> bool:
        """Whether DRAM gave more than the counted accesses can have asked for, as it does to bulk copies."""
        return (
            self.has("gld_throughput")
            and self["dram_read_bytes"] > self.all_sectors * LINE_SECTORS * SECTOR_BYTES + CODE_BYTES
        )

    @cached_property
    def wasted_sectors(self) -> float:
        if self.has("sass_wasted_sectors"):
            return self["sass_wasted_sectors"]
        if self.has("global_bytes"):
            unused = self.thread_sectors - self["global_bytes"] / SECTOR_BYTES
            return unused if unused > self.requests else 0.0  # a broadcast cannot take less than a sector
        wasted = 0.0
        for direction in ("load", "store"):
            sectors = self._sectors(direction)
            if efficiency := self[f"{direction}_efficiency"]:
                wasted += sectors * max(0, 1 - efficiency)
            elif requests := self[f"{direction}_requests"]:
                wasted += max(0, sectors - WIDEST_REQUEST_SECTORS * requests)
        return wasted

    @property
    def thread_bytes(self) -> float:
        """What threads asked for. Where that was not counted, the useful sectors stand in for it."""
        return self["global_bytes"] or SECTOR_BYTES * (self.thread_sectors - self.wasted_sectors)

    @property
    def requests(self) -> float:
        """Warps' instructions that load from global memory or store to it."""
        return self["load_requests"] + self["store_requests"]

    @property
    def local_sectors(self) -> float:
        return self["local_load_sectors"] + self["local_store_sectors"] or self["sass_local_sectors"]

    @property
    def atomic_sectors(self) -> float:
        return self["atomic_sectors"] + self["reduction_sectors"] or self["sass_atomic_sectors"]

    @property
    def all_sectors(self) -> float:
        return self.global_sectors + self.local_sectors + self.atomic_sectors

    @property
    def dram_bytes(self) -> float:
        return self["dram_read_bytes"] + self["dram_write_bytes"]

    @cached_property
    def wavefronts(self) -> float:
        """The cycles that shared memory worked for loads and stores."""
        rates = "shared_load_throughput", "shared_store_throughput"
        return sum(self._moved(rate, WAVEFRONT_BYTES) for rate in rates)

    @property
    def atomic_wavefronts(self) -> float:
        """The cycles of atomics in shared memory. Without source lines, they are what L1 has left over."""
        left = self["l1_wavefronts"] - self.wavefronts - self.all_sectors / LINE_SECTORS
        return self["sass_atomic_wavefronts"] or max(0.0, min(left, LANES * self["shared_atomics"]))

    @property
    def cached_wavefronts(self) -> float:
        """The cycles that the L1 cache worked for. In each, it gives between one sector and a whole line."""
        left = self["l1_wavefronts"] - self.wavefronts - self.atomic_wavefronts
        return min(self.all_sectors, max(self.all_sectors / LINE_SECTORS, left))

    @property
    def wasted_wavefronts(self) -> float:
        if self.has("sass_wasted_wavefronts"):  # the hardware's count has other replays in it too
            return self["sass_wasted_wavefronts"]
        return self["shared_load_bank_conflicts"] + self["shared_store_bank_conflicts"]

    # What it executed.

    def executed(self, kind: str) -> float:
        """Warps' instructions of a kind, by the hardware's counter or else by the source lines."""
        return self[f"{kind}_instructions"] or self[f"sass_{kind}_instructions"]

    @property
    def idle_lanes(self) -> float:
        return 1 - self["active_lanes"] if self.has("active_lanes") else 0.0

    @property
    def tensor_seconds(self) -> float:
        """Its time if it uses tensor cores, or else 0."""
        return self.seconds if self["tensor_utilization"] >= IDLE_TENSOR_PIPE else 0.0

    @property
    def uses_wgmma(self) -> bool | None:
        """Whether its tensor instructions are Hopper's. None if that was not counted."""
        if self.has("wgmma_instructions"):
            return self["wgmma_instructions"] > 0
        if not self.has("sass_instructions"):
            return None
        cycles = self["tensor_utilization"] * self.sm_cycles * SCHEDULERS
        return ratio(cycles, self["sass_tensor_instructions"]) > LONGEST_MMA_CYCLES

    # How busy each unit was, as a share of the time in which its SM had work.

    def _per_active_cycle(self, count: float) -> float:
        return share(count, self.sm_cycles * self.sms_active)

    @property
    def dram_busy(self) -> float:
        return share(self.dram_bytes, self.card.bytes_per_s * self.seconds)

    @property
    def shared_busy(self) -> float:
        return self._per_active_cycle(self.wavefronts)

    @property
    def issue_busy(self) -> float:
        return self._per_active_cycle(self["instructions"] / SCHEDULERS)

    @property
    def l1_busy(self) -> float:
        """The L1 cache and shared memory have one data path."""
        return self._per_active_cycle(self["l1_wavefronts"] or self.wavefronts + self.cached_wavefronts)

    @property
    def float64_busy(self) -> float:
        """As a share of the launch's time. Only nvprof counts it, since it would cost the others a pass."""
        return self["float64_busy"] or share(
            self.executed("float64") * self.card.float64_cycles, self.sm_cycles
        )

    @property
    def memory_busy(self) -> float:
        """Of what all SMs share, as a share of the launch's time."""
        return max(self.dram_busy, self["l2_busy"], self["atomic_unit_busy"] if self.atomic_sectors else 0)

    @cached_property
    def busiest(self) -> float:
        """Of any unit. Hiding latency can fill only the rest of the time."""
        slow_pipes = share(max(self.float64_busy, self["special_busy"]), self.sms_active)
        return max(self.memory_busy, self.l1_busy, self.issue_busy, self["tensor_utilization"], slow_pipes)

    # How well it filled the GPU.

    @property
    def sms_used(self) -> float:
        """The share of the SMs' time in which they would have a block, if all blocks took equally long."""
        if self["blocks"] and self.card.sm_count:
            rounds = -(-self["blocks"] // self.card.sm_count)
            return self["blocks"] / (rounds * self.card.sm_count)
        return 1.0

    @property
    def sms_active(self) -> float:
        return self["sm_efficiency"] or self.sms_used

    @property
    def occupancy(self) -> float:
        """The share of an active SM's warp slots that are filled. It is 1 if nothing is known of it."""
        filled = min(1.0, self["waves"] / self.sms_used) if self["waves"] else 1.0
        return self["achieved_occupancy"] or self["theoretical_occupancy"] * filled or 1.0

    @property
    def occupancy_limit(self) -> str | None:
        """The cause that keeps more warps off its SMs, if there is one."""
        if self.has("waves"):
            if self["waves"] < 0.9:
                return "too_few_blocks"
        elif self["achieved_occupancy"] and self["achieved_occupancy"] < 0.6 * self["theoretical_occupancy"]:
            return "too_few_blocks"
        if not 0 < self["theoretical_occupancy"] < 1:
            return None
        if self.has("blocks_by_slots"):
            return LIMITS[min(LIMITS, key=self.__getitem__)]
        # Without the block size, registers are taken for the limit if the resident threads use most of them.
        if self["theoretical_occupancy"] * self["registers"] > 0.75 * _REGISTERS_PER_THREAD_SLOT:
            return "occupancy_registers"
        return "occupancy_shared_memory" if self["shared_memory_bytes"] else "occupancy_block_size"
