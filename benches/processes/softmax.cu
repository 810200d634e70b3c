// The kernel of examples/triton in CUDA C++, at the same size, and with the row in the registers of 128 threads as there.

#include <cmath>

#include "standalone.h"

constexpr int kThreads = 128, kEach = 32;

template <class Combine>
__device__ float over_block(float value, Combine combine) {
    __shared__ float warps[kThreads / 32];
    for (int step = 16; step > 0; step /= 2) value = combine(value, __shfl_xor_sync(0xffffffff, value, step));
    __syncthreads();
    warps[threadIdx.x / 32] = value;
    __syncthreads();
    return combine(combine(warps[0], warps[1]), combine(warps[2], warps[3]));
}

__global__ void __launch_bounds__(kThreads) softmax(const float* source, float* target, int columns) {
    float row[kEach], most = -INFINITY, sum = 0;
    const int first = blockIdx.x * columns + threadIdx.x, left = columns - threadIdx.x;
#pragma unroll
    for (int i = 0; i < kEach; ++i) most = fmaxf(most, row[i] = i * kThreads < left ? source[first + i * kThreads] : -INFINITY);
    most = over_block(most, [](float a, float b) { return fmaxf(a, b); });
#pragma unroll
    for (int i = 0; i < kEach; ++i) sum += row[i] = __expf(row[i] - most);
    sum = over_block(sum, [](float a, float b) { return a + b; });
#pragma unroll
    for (int i = 0; i < kEach; ++i) if (i * kThreads < left) target[first + i * kThreads] = __fdividef(row[i], sum);
}

int main() {
    const int rows = 8192, columns = 3000;
    float *source = random_floats(rows * columns), *target = random_floats(rows * columns);
    for (int repeat = 0; repeat < 50; ++repeat) softmax<<<rows, kThreads>>>(source, target, columns);
    return cudaDeviceSynchronize();
}
