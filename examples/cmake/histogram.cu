// tune: BLOCKS_PER_SM = 2, 4, 8

#include <stdexcept>

#include "histogram.h"

#ifndef BLOCKS_PER_SM
#define BLOCKS_PER_SM 4
#endif

namespace {

constexpr int kBlock = 256;
constexpr int kRepeats = 20;

void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

__global__ void __launch_bounds__(kBlock) count(const uint8_t* __restrict__ bytes, int size, unsigned* counts) {
    __shared__ unsigned local[kBins];
    for (int bin = threadIdx.x; bin < kBins; bin += kBlock) local[bin] = 0;
    __syncthreads();
    for (int i = blockIdx.x * kBlock + threadIdx.x; i < size; i += gridDim.x * kBlock) {
        atomicAdd(&local[bytes[i]], 1);
    }
    __syncthreads();
    for (int bin = threadIdx.x; bin < kBins; bin += kBlock) atomicAdd(&counts[bin], local[bin]);
}

}  // namespace

float histogram_on_gpu(const std::vector<uint8_t>& bytes, Counts& counts) {
    int sms = 0;
    uint8_t* input;
    unsigned* output;
    cudaEvent_t start, stop;
    check(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0));
    check(cudaMalloc(&input, bytes.size()));
    check(cudaMalloc(&output, sizeof(counts)));
    check(cudaMemcpy(input, bytes.data(), bytes.size(), cudaMemcpyHostToDevice));
    check(cudaEventCreate(&start));
    check(cudaEventCreate(&stop));

    for (int repeat = -1; repeat < kRepeats; ++repeat) {
        if (repeat == 0) check(cudaEventRecord(start));
        check(cudaMemsetAsync(output, 0, sizeof(counts)));
        count<<<sms * BLOCKS_PER_SM, kBlock>>>(input, bytes.size(), output);
    }
    check(cudaEventRecord(stop));
    check(cudaGetLastError());
    check(cudaMemcpy(counts.data(), output, sizeof(counts), cudaMemcpyDeviceToHost));

    float ms = 0;
    check(cudaEventSynchronize(stop));
    check(cudaEventElapsedTime(&ms, start, stop));
    check(cudaFree(input));
    check(cudaFree(output));
    return ms / kRepeats;
}
