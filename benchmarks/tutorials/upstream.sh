#!/usr/bin/env bash
# upstream.sh FOLDER: makes a project in FOLDER that runs the tutorials' kernels. It downloads them with git.
# MIRROR may name a folder that already holds the repositories, as OWNER+NAME/repo.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1" && cd "$1"
cp "$here"/{steps.yaml,tasks.py} .

use() {  # OWNER/NAME COMMIT
    commit=$2 repository=${MIRROR:-.mirror}/${1/\//+}/repo
    [[ -d $repository ]] || git clone --quiet --bare --filter=blob:none "https://github.com/$1" "$repository"
}
take() {  # PATH NAME [PATTERN]: the file up to the line that matches, where its tests or bindings begin
    git --git-dir="$repository" show "$commit:$1" |
        awk -v end="${3:-}" 'end && $0 ~ end { done = 1 } !done && !/#include <(torch|helper_|cublas)/' > "$2"
}

use siboehm/SGEMM_CUDA 60cba6f9b20a198116c76f18de8047f44df8c8b8
for name in 1_naive 2_kernel_global_mem_coalesce 3_kernel_shared_mem_blocking 4_kernel_1D_blocktiling \
    5_kernel_2D_blocktiling 6_kernel_vectorize 7_kernel_resolve_bank_conflicts 9_kernel_autotuned 10_kernel_warptiling; do
    take "src/kernels/$name.cuh" "sgemm${name%%_*}.cuh"
done

use NVIDIA/cuda-samples c94ff366aed18c797b8a85dfaac7817b0228b420
take Samples/2_Concepts_and_Techniques/reduction/reduction_kernel.cu reduction.cu '^extern "C" bool isPow2'
echo '#endif' >> reduction.cu
take Samples/6_Performance/transpose/transpose.cu transpose.cu '^void computeTransposeGold'

use karpathy/llm.c f1e2ace651495b74ae22d45d1723443fd00ecd3a
take dev/cuda/common.h common.h '^// random utils'
sed -i '/^\/\/ cuBLAS error checking/,/^int cuda_threads_per_SM/d' common.h
for name in softmax_forward layernorm_forward gelu_forward encoder_forward matmul_backward_bias; do
    take "dev/cuda/$name.cu" "$name.cu" '^// kernel launcher'
done

use xlite-dev/LeetCUDA cb6a0497e829741fc5e3ad5e43a5beed0d85edcd
take kernels/hgemm/wmma/hgemm_wmma.cu hgemm_wmma.cu '^#define STRINGFY'
take kernels/sgemm/sgemm.cu sgemm.cu '^#define STRINGFY'
