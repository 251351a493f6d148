"""A case's time as a tree of terms. Each part of the time depends on the work that warps wait for there.

The leaves are named for causes, or for the pieces of REMAINDERS.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from slurmbench._analysis.explain.case import CaseProfile
from slurmbench._analysis.explain.evidence import sparsest
from slurmbench._analysis.explain.launch import (
    LANES,
    SECTOR_BYTES,
    WIDEST_REQUEST_SECTORS,
    KernelProfile,
    ratio,
    share,
)
from slurmbench._analysis.explain.split import split_time
from slurmbench._analysis.explain.terms import Term, total

# What is not a cause, because there is nothing to try for it or too little is known.
REMAINDERS = {
    "queues": "longer queues at a unit that is nearly always busy",
    "other_stalls": "other stalls",
    "ramp": "SMs filling and draining",
    "unmeasured": "what the counters did not see",
}
# A unit begins to hold a kernel up when it is this busy, and limits it alone when it is this busy.
LOADED, SATURATED = 0.6, 0.9
ADDRESSING = 2  # about this many other instructions go with a global access
QUEUED_GAP_SECONDS = 2e-6  # between two launches that are already queued
L1_SPEED, L2_SPEED = 8, 2  # roughly, as multiples of DRAM's bandwidth
USUAL_BYTES_PER_S = 1e12  # of DRAM, for a run that did not measure it
SLOW_PIPE_CYCLES = 2  # that an SM takes for a warp's special function, or at the least for its barrier
MANY_WAVES = 16  # with more, the end of the grid is too short to leave SMs idle for long
EVEN = 0.85  # SMs that are active for this share of what their blocks allow are evenly loaded


class TimeModel:
    def __init__(self, case: CaseProfile, inner_loop: str | None = None) -> None:
        """`inner_loop` is the cause to charge for the inner loop, if tensor instructions would replace it."""
        self.case, self.inner_loop = case, inner_loop
        self.parts = split_time(case)
        # The share of the time that hiding latency could win.
        self.slack = case.mean(lambda k: 1 - share(k.busiest, SATURATED))

    def time(self) -> Term:
        parts, case = self.parts, self.case
        queued = min(parts["between"], QUEUED_GAP_SECONDS * len(case.kernels))
        waits = parts["between"] - queued if case.synchronises else 0.0
        active = self._active()
        running = Term(
            active.value + parts["idle"], "ramp", factors=((active, 1), *self._idle_sms(active.value))
        )
        return total(
            running,
            Term(parts["starting"] + parts["between"] - waits, "launch_overhead", least=0),
            Term(waits, "host_waits", least=0),
            Term(parts["copies"], "copies", least=0),
        )

    def _idle_sms(self, active: float) -> list[tuple[Term, float]]:
        """How many times longer the kernels run than they would with every SM at work, by reason."""
        idle: dict[str, float] = defaultdict(float)
        for kernel in self.case.kernels:
            grid = "too_few_blocks" if kernel["blocks"] < kernel.card.sm_count else "last_wave"
            idle[grid] += kernel.seconds * (1 - max(kernel.sms_used, kernel.sms_active))
            idle[_unevenness(kernel)] += kernel.seconds * max(0.0, kernel.sms_used - kernel.sms_active)
        stretch = 1 + ratio(self.parts["idle"], active)
        name = max(idle, key=idle.__getitem__)
        # SMs without work cost nothing while DRAM, which all of them share, is the limit.
        return [(Term(stretch, name, least=1), 1 - self.case.mean(lambda k: k.dram_busy))]

    def _active(self) -> Term:
        """The time of SMs that have work.

        Behind a saturated unit everything queues, and the stall reasons only say where. So the busier the
        memory system or the L1's data path is, the more the time follows that unit's work instead.
        """
        stalls = self._by_stalls()
        memory = self.case.mean(lambda k: _saturation(k.memory_busy, k))
        l1 = min(1 - memory, self.case.mean(lambda k: _saturation(k.l1_busy, k)))
        factors = ((self.traffic, memory), (self.l1_work, l1), (stalls, 1 - memory - l1))
        return Term(stalls.value, "queues", factors=factors)

    def _by_stalls(self) -> Term:
        parts = self.parts
        dependent = self._latency("dependent_instructions", self.case.mean(lambda k: k.busiest))
        work = total(
            Term(parts["issuing"], "unmeasured", factors=((self.instructions, 1),)),
            self._global_waits(),
            Term(parts["shared"], self._loop(dependent), factors=((self._queue(), 1), self.few_warps)),
            Term(
                parts["arithmetic"],
                self._loop(dependent),
                factors=((self.instructions, 1), (self._slow_pipes(), 1), self.few_warps),
            ),
            Term(parts["other"], "other_stalls", factors=((self.instructions, 1), self.few_warps)),
            # With no counters, half of the time is taken to be latency.
            Term(parts["unmeasured"], "unmeasured", factors=((self._spilled(), 1), (self.few_warps[0], 0.5))),
        )
        # Warps wait at a barrier for the block's slowest warp. So whatever slows that warp is charged with
        # the wait too, and barriers only with a larger share of waiting.
        stretch = Term(1 + ratio(parts["barriers"], work.value), "barriers", least=1)
        return Term(work.value + parts["barriers"], "other_stalls", factors=((work, 1), (stretch, 1)))

    def _latency(self, cause: str, busy: float) -> str:
        """What to call a longer wait for the same work. Unless the work was counted, it may differ."""
        if not (self.case.has("instructions") and self.case.has("gld_throughput")):
            return "unmeasured"
        return "queues" if busy > (LOADED + SATURATED) / 2 else cause

    def _loop(self, cause: str) -> str:
        return self.inner_loop or cause

    @cached_property
    def few_warps(self) -> tuple[Term, float]:
        """More warps shorten the stalls, but only in the time in which no unit is busy."""
        limit = sparsest(self.case).occupancy_limit
        sparseness = self.case.mean(lambda k: 1 / k.occupancy)
        return Term(sparseness, limit or "ramp", least=1 if limit else None), self.slack

    def _spilled(self) -> Term:
        """By the compiler's report, which does not say how often the spilled values are used."""

        def growth(kernel: KernelProfile) -> float:
            local = kernel["spill_bytes"] or kernel["local_memory_bytes"] / 2  # often a rare path's stack
            return 1 + ratio(local, 4 * kernel["registers"])

        return Term(self.case.mean(growth), "spills", least=1)

    # Global memory.

    def _global_waits(self) -> Term:
        case = self.case
        return Term(
            self.parts["global"],
            self._latency("exposed_latency", case.mean(lambda k: max(k.memory_busy, k.l1_busy))),
            least=case.least_seconds[0],
            factors=((self.traffic, 1), (self.narrowness, self.slack), self.few_warps),
        )

    @cached_property
    def traffic(self) -> Term:
        """The seconds that L1, L2 and DRAM work for, divided by the kind of sector."""
        case = self.case

        def seconds(kernel: KernelProfile) -> float:
            from_l2 = kernel["l2_sectors"] if kernel.has("l2_sectors") else kernel.all_sectors
            in_caches = SECTOR_BYTES * (kernel.all_sectors / L1_SPEED + from_l2 / L2_SPEED)
            return (in_caches + kernel.dram_bytes) / (kernel.card.bytes_per_s or USUAL_BYTES_PER_S)

        def of_kind(sectors: str) -> float:
            return case.total(lambda k: seconds(k) * share(getattr(k, sectors), k.all_sectors))

        wasted, local, atomic = map(of_kind, ("wasted_sectors", "local_sectors", "atomic_sectors"))
        plain = case.total(seconds) - wasted - local - atomic
        moved = case.total(lambda k: max(k.dram_bytes, (k.global_sectors - k.wasted_sectors) * SECTOR_BYTES))
        # Atomics on one address queue at one slice of L2.
        queueing = case.total(lambda k: k.seconds * k["atomic_unit_busy"] if k.atomic_sectors else 0)
        return total(
            Term(plain, "redundant_traffic", least=plain * (share(case.byte_count, moved) or 1)),
            Term(wasted, "uncoalesced_access", least=0),
            Term(local, "spills", least=0),
            Term(atomic + queueing, "contended_atomics", least=0),
        )

    @cached_property
    def narrowness(self) -> Term:
        """Loads and stores for each byte that they move."""
        requests = ratio(self.case.total(lambda k: k.requests), self.case.total(lambda k: k.thread_bytes))
        return Term(
            requests, self._loop("narrow_accesses"), least=1 / (WIDEST_REQUEST_SECTORS * SECTOR_BYTES)
        )

    # Inside an SM.

    @cached_property
    def shared_traffic(self) -> Term:
        useful = self.case.total(lambda k: k.wavefronts - k.wasted_wavefronts)
        return Term(max(0.0, useful), self._loop("shared_traffic"), least=0)

    @cached_property
    def l1_work(self) -> Term:
        """The cycles of the data path that shared memory and the L1 cache have in common."""
        case = self.case
        cached = case.total(lambda k: k.cached_wavefronts)
        sectors = Term(case.total(lambda k: k.all_sectors), "redundant_traffic", factors=((self.traffic, 1),))
        dataless = case.total(
            lambda k: max(0.0, k["l1_wavefronts"] - k.wavefronts - k.cached_wavefronts - k.atomic_wavefronts)
        )
        return total(
            self.shared_traffic,
            Term(case.total(lambda k: k.wasted_wavefronts), "bank_conflicts", least=0),
            Term(case.total(lambda k: k.atomic_wavefronts), "contended_atomics", least=0),
            Term(cached, "queues", factors=((sectors, 1),)),
            Term(dataless, self._loop("instruction_mix")),  # shuffles, and accesses with no active lane
        )

    def _queue(self) -> Term:
        """The cycles of work in the queue that also takes special functions and barriers."""
        special, barriers = self.case.executed("special"), self.case.executed("barrier")
        return total(
            self.l1_work,
            Term(SLOW_PIPE_CYCLES * special, "slow_arithmetic", least=0),
            Term(SLOW_PIPE_CYCLES * barriers, "barriers", least=0),
        )

    def _slow_pipes(self) -> Term:
        """The time of the float64 pipe, for each issue slot that is used."""
        float64 = self.case.total(lambda k: k.seconds * k.float64_busy)
        return Term(1 + ratio(float64, self.parts["issuing"]), "slow_arithmetic", least=1)

    @cached_property
    def instructions(self) -> Term:
        """Warps' instructions, by kind. The lanes that idle in them are a kind of their own."""
        case = self.case
        everything, requests = case.total("instructions"), case.total(lambda k: k.requests)
        lanes = 1 - ratio(case.total(lambda k: k["instructions"] * k.idle_lanes), everything)
        shared = max(0.0, case.executed("load_store") - requests)
        slow = max(case.executed("float64", "special"), _in_slow_routines(case))
        arithmetic, barriers = case.executed("fma", "tensor"), case.executed("barrier")
        rest = max(0.0, everything - requests - shared - slow - arithmetic - barriers)
        needed = 0 if self.inner_loop else ratio(case.flop_count, 2 * LANES * lanes)
        empty_slots = 1 - case.mean(lambda k: k.issue_busy)

        def kind(value: float, cause: str, *factors: tuple[Term, float], needed: float = 0) -> Term:
            """An instruction costs little while most issue slots are empty."""
            return Term(value, cause, max(needed, value * empty_slots), factors=factors)

        mix = self._loop("instruction_mix")
        moved = Term(case.total(lambda k: k.thread_bytes), "redundant_traffic", least=case.byte_count)
        accesses = kind(requests, self._loop("narrow_accesses"), (moved, 1), (self.narrowness, 1))
        by_kind = total(
            accesses,
            kind(shared, self._loop("narrow_accesses"), (self.shared_traffic, 1)),
            kind(slow, "slow_arithmetic"),
            kind(barriers, "barriers"),
            kind(arithmetic, mix, needed=needed),
            kind(
                rest, mix, (accesses, share(ADDRESSING * requests, rest)), needed=0 if arithmetic else needed
            ),
        )
        per_thread = Term(by_kind.value * lanes, mix, factors=((by_kind, 1),))
        divergence = Term(ratio(1, lanes), "divergence", least=1)
        return Term(by_kind.value, mix, factors=((per_thread, 1), (divergence, 1)))


def _saturation(busy: float, kernel: KernelProfile) -> float:
    """How far a unit that is this busy sets the kernel's pace, from 0 to 1."""
    return share(busy - max(LOADED, kernel.issue_busy), SATURATED - LOADED)


def _unevenness(kernel: KernelProfile) -> str:
    """Why SMs idle for longer than the size of the grid explains."""
    if kernel.sms_active > EVEN * kernel.sms_used:
        return "ramp"
    if kernel["waves"] > MANY_WAVES:  # an SM with room for one block is empty until the next arrives
        return kernel.occupancy_limit or "ramp"
    return "uneven_blocks" if kernel.has("blocks") else kernel.occupancy_limit or "ramp"


def _in_slow_routines(case: CaseProfile) -> float:
    """An exact sine or a division is mostly ordinary instructions, up to about 32 for each slow one."""
    slow = case.by_line("float64_instructions", "special_instructions")
    return float(case.by_line("instructions").clip(upper=LANES * slow).sum())
