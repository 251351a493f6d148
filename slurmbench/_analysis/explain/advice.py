"""Each cause's title, and a technique to try against it, in terms of the kernel's own figures."""

from __future__ import annotations

import math
from collections.abc import Callable

from slurmbench._analysis.explain import evidence
from slurmbench._analysis.explain.case import NARROW_TYPES, CaseProfile
from slurmbench._analysis.explain.evidence import Indicator, lasting, many, size
from slurmbench._analysis.explain.launch import LANES, ratio
from slurmbench._analysis.words import count, number, percent

ASYNC_COPY_ARCH, REGISTERS_PER_SM = 80, 65536
QUEUED_LAUNCHES = 1000  # about as many as the driver holds before the host must wait


def _saying(indicator: Indicator, sentence: str, technique: str) -> Callable[[CaseProfile], str]:
    """Advice that begins with a figure, if that was measured. `sentence` has {} in its place."""

    def advice(case: CaseProfile) -> str:
        value = indicator.of(case)
        return f"{sentence.format(indicator.text(value))} {technique}" if value else technique

    return advice


def _redundant_traffic(case: CaseProfile) -> str:
    moved = max(evidence.ASKED_BYTES.of(case) or 0, evidence.DRAM_BYTES.of(case) or 0)
    times = ratio(moved, case.byte_count)
    shown = many(times) if times >= 10 else number(times, 2)
    opening = f"It moves {shown} times the problem's {size(case.byte_count)}. " if times > 1.05 else ""
    if case.least_seconds[1] > case.least_seconds[0]:
        if case.total(lambda k: k.wavefronts) * 4 > case.total(lambda k: k.global_sectors):
            return (
                opening + "Give a block a larger tile: one that is twice as wide and high halves the loads."
            )
        return opening + "Use tiling: load a tile into shared memory once, and let the whole block reuse it."
    if len(case.kernels) > 1:
        return (
            opening
            + f"Fuse its {len(case.kernels):,} launches, so that values stay on the chip between them."
        )
    return opening + "Keep values in registers or shared memory between passes, or make one pass do for all."


def _exposed_latency(case: CaseProfile) -> str:
    opening = (
        f"Warps wait {lasting(evidence.MEMORY_WAITS.of(case) or 0)} for loads that little else overlaps. "
    )
    # A kernel that reads shared memory more than global memory works through tiles.
    if (
        case.total(lambda k: k.wavefronts) * 4 <= case.total(lambda k: k.global_sectors)
        or case.least_seconds[0] > case.least_seconds[1]
    ):
        return opening + (
            "Keep more loads in flight: give each thread several values, "
            "and unroll the loop so that all of its loads start before the first is used."
        )
    means = "with cp.async" if case.card.arch >= ASYNC_COPY_ARCH else "into registers"
    return opening + f"Use double buffering: prefetch the next tile {means} while this one is computed."


def _spills(case: CaseProfile) -> str:
    worst = max(case.kernels, key=lambda k: (k["spill_bytes"], k["local_memory_bytes"], k.local_sectors))
    if worst["spill_bytes"]:
        return (
            f"A thread spills {size(worst['spill_bytes'])} beyond its {worst['registers']:.0f} registers. "
            "Relax __launch_bounds__ or -maxrregcount, or give a thread a smaller tile."
        )
    amount = size(worst["local_memory_bytes"]) if worst["local_memory_bytes"] else "values"
    return (
        f"A thread keeps {amount} in local memory. "
        "Unroll the loops over its arrays, so that every index is a constant."
    )


def _too_few_blocks(case: CaseProfile) -> str:
    kernel = evidence.emptiest(case)
    technique = (
        "Split the work more finely: give a row to a warp or a block, "
        "or split the long loop among blocks (split-K)."
    )
    if not kernel["waves"]:
        return technique
    room = kernel["blocks"] / kernel["waves"]
    return (
        f"It launches {count(int(kernel['blocks']), 'block')} of {kernel['threads_per_block']:.0f} threads, "
        f"and the {kernel.card.sm_count} SMs have room for {many(room)}. {technique}"
    )


def _last_wave(case: CaseProfile) -> str:
    kernel = evidence.idlest(case)
    blocks, sms = int(kernel["blocks"]), kernel.card.sm_count
    return (
        f"Its {blocks:,} blocks leave {-blocks % sms} of the {sms} SMs without one in the last round. "
        f"Choose a tile size that gives just under a multiple of {sms} blocks, "
        "or use a persistent kernel (stream-K)."
    )


def _registers(case: CaseProfile) -> str:
    kernel = evidence.sparsest(case)
    threads, blocks = kernel["threads_per_block"], int(kernel["blocks_by_registers"]) + 1
    if not threads:
        return (
            f"Its {kernel['registers']:.0f} registers a thread limit the warps. "
            "Cap them with __launch_bounds__."
        )
    fitting = REGISTERS_PER_SM // (blocks * LANES * math.ceil(threads / LANES)) // 8 * 8
    return (
        f"With {fitting} registers a thread in place of {kernel['registers']:.0f}, "
        f"an SM would hold {blocks} blocks. "
        f"Ask for that with __launch_bounds__({threads:.0f}, {blocks}), and check that nothing spills."
    )


def _shared_memory(case: CaseProfile) -> str:
    kernel = evidence.sparsest(case)
    return (
        f"A block takes {size(kernel['shared_memory_bytes'])} of shared memory, which fills "
        f"{percent(kernel['theoretical_occupancy'])} of the warp slots. "
        "Use smaller tiles, fewer stages, or more threads a block."
    )


def _block_size(case: CaseProfile) -> str:
    threads = evidence.sparsest(case)["threads_per_block"]
    opening = f"Blocks of {threads:.0f} threads cannot fill an SM. " if threads else ""
    return opening + "Use 128 or 256 threads a block."


def _slow_arithmetic(case: CaseProfile) -> str:
    if (wide := case.total(lambda k: k.executed("float64"))) and case.dtype != "float64":
        return (
            f"It executes {many(wide)} float64 instructions. "
            "Keep to float32: write 1.0f and expf, not 1.0 and exp."
        )
    special = case.total(lambda k: k.executed("special"))
    opening = f"It executes {many(special)} special functions and conversions. " if special else ""
    return opening + "Use intrinsics such as __expf and __fdividef, and take divisions out of the loops."


def _idle_tensor_cores(case: CaseProfile) -> str:
    inputs = "" if case.dtype in NARROW_TYPES else ", in TF32 or a 16-bit type"
    technique = f"Multiply tiles with wmma, mma or tl.dot{inputs}."
    return _saying(evidence.INSTRUCTIONS, "None of its {} instructions uses a tensor core.", technique)(case)


def _older_tensor_instructions(case: CaseProfile) -> str:
    busy = max(kernel["tensor_utilization"] for kernel in case.kernels)
    return (
        "With mma or wmma, each warp loads its operands into registers, "
        f"and the tensor pipe is busy for at most {percent(busy)} "
        "of the time. "
        "Use Hopper's wgmma (build for sm_90a), which reads them from shared memory, and fill that with TMA."
    )


def _launch_overhead(case: CaseProfile) -> str:
    if len(case.kernels) == 1:
        return (
            f"Its one launch takes only {lasting(case.seconds)}. "
            "Batch more work into it, or fuse it with its neighbours."
        )
    return f"Fuse its {len(case.kernels):,} launches into fewer, or capture them in a CUDA graph."


def _host_waits(case: CaseProfile) -> str:
    if len(case.kernels) > QUEUED_LAUNCHES:
        return (
            f"The host cannot make {len(case.kernels):,} launches as fast as the GPU runs them. "
            "Fuse them, or capture them in a CUDA graph."
        )
    return (
        f"The GPU idles for {lasting(case.gaps)} until the host launches more. "
        "Remove the synchronisation from the call, "
        "such as .item(), .cpu() or cudaMemcpy, or capture the launches in a CUDA graph."
    )


def _copies(case: CaseProfile) -> str:
    return (
        f"Copies and memsets take {lasting(case.copies)}. "
        "Let the kernels read and write the tensors where they are."
    )


def _at_roof(case: CaseProfile) -> str:
    for_bytes, for_operations = case.least_seconds
    if for_operations > for_bytes:
        narrower = "" if case.uses_tensor_cores else ", or use TF32 or a 16-bit type on tensor cores"
        return (
            f"Do fewer operations than these {many(case.flop_count)}, as by skipping masked work{narrower}."
        )
    return (
        f"Move fewer bytes than these {size(case.byte_count)}: "
        "fuse it with the kernels around it, or use a narrower type."
    )


# By cause: its title, and its advice.
ADVICE: dict[str, tuple[str, Callable[[CaseProfile], str]]] = {
    "uncoalesced_access": (
        "Uncoalesced access",
        _saying(
            evidence.WASTED_SECTORS,
            "It has no use for {} of the sectors that it asks for.",
            "Let neighbouring threads use neighbouring addresses, or transpose through shared memory.",
        ),
    ),
    "redundant_traffic": ("Redundant traffic", _redundant_traffic),
    "narrow_accesses": (
        "Narrow loads and stores",
        _saying(
            evidence.ACCESS_BYTES,
            "A warp's global access moves {} bytes, and could move 512.",
            "Vectorise the accesses to global and shared memory with 16-byte types such as float4.",
        ),
    ),
    "exposed_latency": ("Memory latency that is not hidden", _exposed_latency),
    "spills": ("Spills and local memory", _spills),
    "contended_atomics": (
        "Contended atomics",
        _saying(
            evidence.INDICATORS["contended_atomics"][0],
            "Warps execute {} atomics.",
            "Reduce within the warp or the block first, and then add once.",
        ),
    ),
    "shared_traffic": (
        "Shared memory traffic",
        _saying(
            evidence.SHARED_CYCLES,
            "Shared memory works for {} cycles.",
            "Use register tiling: let a thread compute several results from each value that it loads. "
            "For a reduction, use warp shuffles.",
        ),
    ),
    "bank_conflicts": (
        "Bank conflicts",
        _saying(
            evidence.CONFLICT_SHARE,
            "Conflicts take {} of shared memory's cycles.",
            "Pad or swizzle the shared array, so that a warp's threads use different banks.",
        ),
    ),
    "instruction_mix": (
        "Extra instructions",
        _saying(
            evidence.ARITHMETIC_SHARE,
            "Multiplies and adds are {} of its instructions.",
            "Unroll loops whose bounds can be constants, "
            "take index arithmetic (above all / and %) out of them, "
            "give each thread more values, and try intrinsics such as __sinf.",
        ),
    ),
    "dependent_instructions": (
        "Dependent instructions",
        _saying(
            evidence.BUSIEST,
            "No unit is busy for more than {} of the time.",
            "Give each thread independent work: use several accumulators, "
            "and load the next values from shared memory into registers before using these.",
        ),
    ),
    "divergence": (
        "Divergence",
        _saying(
            evidence.ACTIVE_LANES,
            "On average {} of a warp's 32 threads execute an instruction.",
            "Give the work to consecutive threads, so that whole warps take the same branch.",
        ),
    ),
    "barriers": (
        "Barriers",
        _saying(
            evidence.BARRIER_WAITS,
            "Warps wait {} at barriers.",
            "Use warp shuffles for the last steps of a reduction, "
            "or double buffering, which needs one barrier a tile.",
        ),
    ),
    "slow_arithmetic": ("Slow arithmetic", _slow_arithmetic),
    "idle_tensor_cores": ("Idle tensor cores", _idle_tensor_cores),
    "older_tensor_instructions": ("Older tensor instructions", _older_tensor_instructions),
    "too_few_blocks": ("Too few blocks", _too_few_blocks),
    "last_wave": ("A partly filled last wave", _last_wave),
    "uneven_blocks": (
        "Blocks of uneven length",
        _saying(
            evidence.INDICATORS["uneven_blocks"][0],
            "SMs have work for {} of the time.",
            "Start the longest blocks first, or split them into pieces of equal length.",
        ),
    ),
    "occupancy_registers": ("Occupancy limited by registers", _registers),
    "occupancy_shared_memory": ("Occupancy limited by shared memory", _shared_memory),
    "occupancy_block_size": ("Occupancy limited by block size", _block_size),
    "launch_overhead": ("Launch overhead", _launch_overhead),
    "host_waits": ("Waiting for the host", _host_waits),
    "copies": ("Copies and memsets", _copies),
    "at_roof": ("At the roof already", _at_roof),
}
