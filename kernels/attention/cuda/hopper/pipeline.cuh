// How producers and consumers meet: a ring of slots in shared memory, and the launch that holds them.
#pragma once

#include <cuda_runtime.h>

#include "wgmma.cuh"

namespace hopper {

constexpr int MAX_SHARED_BYTES = 227 * 1024;
constexpr int BARRIER_BYTES = 8;

DEVICE uint32_t shared_base() {
    extern __shared__ __align__(SWIZZLE_BYTES) char shared[];
    return uint32_t(__cvta_generic_to_shared(shared));
}

// The value at an address in shared memory.
template <class T>
DEVICE T& shared_at(uint32_t address) {
    return *static_cast<T*>(__cvta_shared_to_generic(address));
}

// True in one lane of a converged warp, always the same one.
DEVICE bool elected() {
    uint32_t chosen;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
    return chosen;
}

// Lets TMA and wgmma see what this warp has written to shared memory.
DEVICE void share_writes() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
}

// Each slot has a barrier that TMA or the producers complete when the slot is full, and one that the
// consumers complete when it is empty. Every thread keeps its own place in the ring.
template <int SLOTS>
struct Ring {
    static constexpr int BYTES = SLOTS * 2 * BARRIER_BYTES;
    uint32_t barriers;
    uint32_t slot = 0, lap = 0;

    DEVICE uint32_t full(uint32_t i) const { return barriers + i * BARRIER_BYTES; }
    DEVICE uint32_t empty(uint32_t i) const { return full(SLOTS + i); }

    // One thread calls this, and the block then synchronises. So many arrivals empty a slot, and fill one.
    DEVICE void create(int consumers, int producers = 1) const {
        for (int i = 0; i < SLOTS; ++i) {
            asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(full(i)), "r"(producers) : "memory");
            asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(empty(i)), "r"(consumers) : "memory");
        }
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }

    // The producer's next slot, once it is empty.
    DEVICE uint32_t reserve() {
        wait(empty(slot), lap ^ 1);
        return advance();
    }

    // The slot will be full when TMA has landed `bytes`.
    DEVICE void expect(uint32_t i, int bytes) const {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(full(i)), "r"(bytes) : "memory");
    }

    DEVICE uint32_t reserve(int bytes) {
        const uint32_t taken = reserve();
        expect(taken, bytes);
        return taken;
    }

    // A warp has written its part of the slot, for wgmma to read.
    DEVICE void publish(uint32_t i) const {
        share_writes();
        if (elected()) arrive(full(i));
    }

    // A consumer's next slot, once it is full.
    DEVICE uint32_t acquire() {
        wait(full(slot), lap);
        return advance();
    }

    // One arrival for the warp.
    DEVICE void release(uint32_t i) const {
        if (elected()) arrive(empty(i));
    }

    // One arrival for each thread, for a slot that threads read with ordinary loads: compute-sanitizer's
    // racecheck does not let one lane arrive for the others.
    DEVICE void release_by_thread(uint32_t i) const { arrive(empty(i)); }
    DEVICE void publish_by_thread(uint32_t i) const { arrive(full(i)); }

    DEVICE uint32_t advance() {
        const uint32_t taken = slot;
        if (++slot == SLOTS) slot = 0, lap ^= 1;
        return taken;
    }

    static DEVICE void arrive(uint32_t barrier) {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
    }

    static DEVICE void wait(uint32_t barrier, uint32_t parity) {
        asm volatile(
            "{ .reg .pred done;\n"
            "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
            "@!done bra again; }" ::"r"(barrier),
            "r"(parity)
            : "memory");
    }
};

// The descriptors of a matrix that stays in one place never change, so ptxas would keep them all in registers.
// Adding a zero that it cannot see, made from a slot's number, stops that.
DEVICE uint32_t opaque_zero(uint32_t slot) { return (slot >> 8) * CHUNK_BYTES; }

// Consumer warpgroups use the tensor cores in turn, so that one's softmax runs beside another's products.
struct Turns {
    int mine, following;  // named barriers; 0 belongs to __syncthreads

    DEVICE Turns(int group, int groups) : mine(1 + group), following(group == groups - 1 ? 1 : 2 + group) {
        if (following == 1) pass();
    }
    DEVICE void take() const {
        if (mine != following) asm volatile("bar.sync %0, %1;" ::"r"(mine), "n"(2 * GROUP) : "memory");
    }
    DEVICE void pass() const {
        if (mine != following) asm volatile("bar.arrive %0, %1;" ::"r"(following), "n"(2 * GROUP) : "memory");
    }
    // Takes up the last pass.
    DEVICE void close() const {
        if (mine == 1) take();
    }
};

// A block starts with the same number of registers in every thread. Its warpgroups then trade them.
template <int COUNT>
DEVICE void lower_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT>
DEVICE void raise_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// The producer warpgroup gives most of its registers to the consumers.
template <int CONSUMER_GROUPS>
struct Registers {
    static constexpr int CONSUMER = CONSUMER_GROUPS == 2 ? 240 : 160, PRODUCER = CONSUMER_GROUPS == 2 ? 24 : 32;
    static DEVICE void as_producer() { lower_registers<PRODUCER>(); }
    static DEVICE void as_consumer() { raise_registers<CONSUMER>(); }
};

// A launch marked EARLY may start once the one before has called allow_next_launch, and has to call
// await_previous_launch before it reads that one's results. This hides the launch latency.
enum Start { IN_ORDER = 0, EARLY = 1 };
DEVICE void allow_next_launch() { asm volatile("griddepcontrol.launch_dependents;"); }
DEVICE void await_previous_launch() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

template <class Arguments>
cudaError_t launch(void (*kernel)(Arguments), const Arguments& arguments, unsigned blocks, unsigned threads,
                   int shared_bytes, cudaStream_t stream, Start start) {
    cudaError_t error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
    if (error != cudaSuccess) return error;
    cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = start;
    const cudaLaunchConfig_t config = {dim3(blocks), dim3(threads), size_t(shared_bytes), stream, &early, 1};
    return cudaLaunchKernelEx(&config, kernel, arguments);
}

}  // namespace hopper
