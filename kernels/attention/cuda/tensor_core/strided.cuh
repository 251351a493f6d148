// How the kernels find a row of a tensor, whatever its layout. cuda/decode uses this too.
#pragma once

#include <cstdint>

#include "../divisor.cuh"

namespace attention::tensor_core {

struct Division {
    int quotient, remainder;
};

// A positive number that kernels divide by.
class Divisor {
    int value, shift;
    unsigned multiplier;

   public:
    explicit Divisor(int value) : value(value), shift(shift_for(value)), multiplier(multiplier_for(value)) {}

    HOST_DEVICE operator int() const { return value; }

    // `number` must not be negative.
    __device__ __forceinline__ Division divide(int number) const {
        const int quotient = (__umulhi(number, multiplier) + number) >> shift;
        return {quotient, number - quotient * value};
    }
};

// The address `rows` rows further on, for under 2^29 rows. It is one instruction, where the compiler would widen the stride
// to 64 bits first and then take four.
template <class T>
__device__ __forceinline__ const T* rows_after(const T* row, int rows, int stride) {
    int64_t bytes;
    asm("mul.wide.s32 %0, %1, %2;" : "=l"(bytes) : "r"(rows * int(sizeof(T))), "r"(stride));
    return reinterpret_cast<const T*>(reinterpret_cast<const char*>(row) + bytes);
}

// One head of one sequence of the batch.
struct Head {
    int sequence, index;
};

// A [batch, heads, rows, head_dim] tensor whose rows are whole, aligned 16-byte chunks. Staging makes these.
struct View {
    void* data;
    int64_t batch_stride, head_stride;
    int row_stride;

    __device__ __forceinline__ int64_t offset(Head head, int row) const {
        return unsigned(head.sequence) * batch_stride + unsigned(head.index) * head_stride + int64_t(row) * row_stride;
    }

    template <class T>
    __device__ __forceinline__ T* at(Head head, int row) const {
        return static_cast<T*>(data) + offset(head, row);
    }
};

// Field by field: a choice between whole structs hides from the compiler that the data is in global memory.
__device__ __forceinline__ View either(bool first, View a, View b) {
    return {first ? a.data : b.data, first ? a.batch_stride : b.batch_stride, first ? a.head_stride : b.head_stride,
            first ? a.row_stride : b.row_stride};
}

// A call as the kernels see it. The query heads that share a head of K and V are the members of a group.
// Groups, query heads and query rows are each numbered through the whole batch.
struct StridedProblem {
    View q, k, v, out;
    Divisor kv_heads, group_size, q_len;  // of one sequence
    int batch, seq_len, head_dim;
    Mask mask;
    float scale;

    HOST_DEVICE int groups() const { return batch * kv_heads; }
    HOST_DEVICE int heads() const { return groups() * group_size; }
    HOST_DEVICE int rows() const { return heads() * q_len; }

    __device__ __forceinline__ Head kv_head(int group) const {
        const Division place = kv_heads.divide(group);
        return {place.quotient, place.remainder};
    }

    __device__ __forceinline__ Head member(Head kv_head, int index) const {
        return {kv_head.sequence, kv_head.index * group_size + index};
    }

    __device__ __forceinline__ Head query_head(int head) const {
        const Division place = group_size.divide(head);
        return member(kv_head(place.quotient), place.remainder);
    }

    __device__ __forceinline__ Head kv_head_for(int query_head) const { return kv_head(group_size.divide(query_head).quotient); }

    template <class T>
    __device__ __forceinline__ T* out_row(int row) const {
        const Division place = q_len.divide(row);
        return out.at<T>(query_head(place.quotient), place.remainder);
    }
};

}  // namespace attention::tensor_core
