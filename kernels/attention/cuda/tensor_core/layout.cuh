// Finds out where a fragment's elements live, by asking the GPU.
//
// WMMA leaves the layout unspecified, and it differs between Volta and later GPUs. __CUDA_ARCH__
// cannot tell which applies, because the driver compiles compute_70 PTX for whatever GPU it has.
#pragma once

#include "tiles.cuh"

namespace attention::tensor_core {

constexpr int ELEMENTS = Accumulator::num_elements;  // in each lane

// How much of the layout a kernel may rely on. Each level includes those before it.
enum class Shortcut {
    none,       // the layout is unknown: only WMMA's own loads and stores are safe
    softmax,    // each accumulator element's row and column are known, so the softmax can run in registers (Volta)
    registers,  // an accumulator also has a left operand's layout, so P never goes through shared memory (Turing on)
};

// Element e of a lane's accumulator is at row[e / 2 % 2], column[e / 4] + e % 2.
struct alignas(4) Place {
    uint8_t row[2], column[2];
};
HOST_DEVICE constexpr int row_slot(int element) { return element / 2 % 2; }
HOST_DEVICE constexpr int column_slot(int element) { return element / 4; }

struct FragmentLayout {
    Shortcut shortcut;
    Place places[WARP];
    int peers[2];  // XOR masks that lead from a lane to the three others with the same rows

    // A read of constant memory at 32 addresses takes 32 turns. After a shuffle, the compiler cannot repeat it in a loop.
    __device__ __forceinline__ Place my_place() const {
        const unsigned lane = threadIdx.x % WARP;
        const unsigned bits = __shfl_sync(ALL_LANES, reinterpret_cast<const unsigned&>(places[lane]), lane);
        return {{uint8_t(bits), uint8_t(bits >> 8)}, {uint8_t(bits >> 16), uint8_t(bits >> 24)}};
    }
};

// Rounds an accumulator to a left operand in place. Valid at Shortcut::registers.
template <class T>
__device__ __forceinline__ void convert_in_registers(Left<T>& left, const Accumulator& from) {
    auto* pairs = reinterpret_cast<typename Pair<T>::Type*>(left.x);
#pragma unroll
    for (int e = 0; e < left.num_elements; e += 2) pairs[e / 2] = Pair<T>::of(from.x[e % ELEMENTS], from.x[e % ELEMENTS + 1]);
}

// Where elements e and e + 1 of a lane's accumulator belong in a row-major tile. Valid at Shortcut::softmax.
template <class T>
__device__ __forceinline__ typename Pair<T>::Type& pair_at(T* tile, int stride, Place place, int e) {
    return *reinterpret_cast<typename Pair<T>::Type*>(tile + place.row[row_slot(e)] * stride + place.column[column_slot(e)]);
}

// Rounds an accumulator into a shared tile, from which WMMA can load it as an operand.
template <class T>
__device__ __forceinline__ void store_rounded(T* tile, int stride, Place place, const Accumulator& from) {
#pragma unroll
    for (int e = 0; e < ELEMENTS; e += 2) pair_at(tile, stride, place, e) = Pair<T>::of(from.x[e], from.x[e + 1]);
}

// Rounds an accumulator to a left operand through FRAGMENT padded rows of the warp's own shared memory.
template <class T>
__device__ __forceinline__ void convert_in_shared(Left<T>& left, const Accumulator& from, Place place, T* scratch) {
    store_rounded(scratch, padded(FRAGMENT), place, from);
    __syncwarp();
    load_fragment<padded(FRAGMENT), 0, 0>(left, scratch);
    __syncwarp();
}

struct Probe {
    int index[WARP][ELEMENTS];  // row * FRAGMENT + column of each element of each lane
    bool converts_in_registers;
};

// Loads a matrix of its own indices, which 16-bit floats hold exactly, and sees where they land.
// Then converts it in registers and multiplies by the identity, to see whether it comes back.
template <class T>
__global__ void probe_layout(Probe* probe) {
    __shared__ alignas(32) float indices[FRAGMENT * FRAGMENT];
    __shared__ alignas(32) T identity[FRAGMENT * FRAGMENT];
    for (int i = threadIdx.x; i < FRAGMENT * FRAGMENT; i += WARP) {
        indices[i] = i;
        identity[i] = T(i / FRAGMENT == i % FRAGMENT ? 1.0f : 0.0f);
    }
    __syncwarp();

    Accumulator loaded, product[1][1];
    Left<T> left[1];
    wmma::load_matrix_sync(loaded, indices, FRAGMENT, wmma::mem_row_major);
    convert_in_registers(left[0], loaded);
    clear(product);
    multiply_add<wmma::row_major, FRAGMENT>(product, left, identity);

    bool same = true;
#pragma unroll
    for (int e = 0; e < ELEMENTS; ++e) {
        probe->index[threadIdx.x][e] = int(loaded.x[e]);
        same &= product[0][0].x[e] == loaded.x[e];
    }
    same = __all_sync(ALL_LANES, same);
    if (threadIdx.x == 0) probe->converts_in_registers = same;
}

inline FragmentLayout describe(const Probe& probe) {
    FragmentLayout layout = {Shortcut::none};
    for (int lane = 0; lane < WARP; ++lane) {
        const int* index = probe.index[lane];
        Place& place = layout.places[lane];
        for (int e = 0; e < ELEMENTS; e += 2) {
            place.row[row_slot(e)] = index[e] / FRAGMENT;
            place.column[column_slot(e)] = index[e] % FRAGMENT / 2 * 2;  // a pair is stored as one aligned word
        }
        for (int e = 0; e < ELEMENTS; ++e)
            if (index[e] != place.row[row_slot(e)] * FRAGMENT + place.column[column_slot(e)] + e % 2) return layout;
    }

    // A lane holds a quarter of each of its rows, so two independent masks reach the whole row.
    int found = 0;
    for (int mask = 1; mask < WARP && found < 2; mask *= 2) {
        bool same_rows = true;
        for (int lane = 0; lane < WARP; ++lane)
            same_rows &= memcmp(layout.places[lane].row, layout.places[lane ^ mask].row, sizeof(Place::row)) == 0;
        if (same_rows) layout.peers[found++] = mask;
    }
    if (found == 2) layout.shortcut = probe.converts_in_registers ? Shortcut::registers : Shortcut::softmax;
    return layout;
}

static __device__ Probe probe_result;

// Waits for the GPU, so it belongs in sb_plan.
template <class T>
int find_layout(const sb_call* call, FragmentLayout& layout) {
    Probe probe, *on_device;
    SB_CUDA(call, cudaGetSymbolAddress(reinterpret_cast<void**>(&on_device), probe_result));
    probe_layout<T><<<1, WARP>>>(on_device);
    SB_CUDA(call, cudaGetLastError());
    SB_CUDA(call, cudaMemcpy(&probe, on_device, sizeof probe, cudaMemcpyDeviceToHost));
    layout = describe(probe);
    return SB_OK;
}

}  // namespace attention::tensor_core
