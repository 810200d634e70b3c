// A 48-tap filter that keeps a window of inputs and OUTPUTS sums in each thread's registers.
//
// As written it spills: its launch bounds leave a thread 32 registers, and it wants twice that.
// That shows in the compiler's figures, so this example can be tuned with no GPU.
//
// tune: OUTPUTS = 4, 8, 16, 32
// tune: MIN_BLOCKS = 1, 2, 4, 8

#include <cstdio>
#include <cstdlib>
#include <vector>

#ifndef OUTPUTS  // outputs that each thread computes
#define OUTPUTS 32
#endif
#ifndef MIN_BLOCKS  // blocks that must fit on an SM
#define MIN_BLOCKS 8
#endif

#define CHECK(call)                                                        \
    do {                                                                   \
        cudaError_t status = (call);                                       \
        if (status != cudaSuccess) {                                       \
            fprintf(stderr, "%s: %s\n", #call, cudaGetErrorString(status)); \
            exit(1);                                                       \
        }                                                                  \
    } while (0)

constexpr int kBlock = 256;
constexpr int kTaps = 48;
constexpr int kWidth = 4096;
constexpr int kHeight = 1024;
constexpr int kRepeats = 50;

__constant__ int taps[kTaps];

// Filters each column of an image that has kTaps - 1 more rows than the output.
__global__ void __launch_bounds__(kBlock, MIN_BLOCKS) filter_columns(const int* input, int* output) {
    const int column = blockIdx.x * kBlock + threadIdx.x;
    const int top = blockIdx.y * OUTPUTS;

    int sums[OUTPUTS] = {};
#pragma unroll
    for (int row = 0; row < OUTPUTS + kTaps - 1; ++row) {
        const int value = input[(top + row) * kWidth + column];
#pragma unroll
        for (int i = 0; i < OUTPUTS; ++i) {
            if (row - i >= 0 && row - i < kTaps) sums[i] += taps[row - i] * value;
        }
    }
#pragma unroll
    for (int i = 0; i < OUTPUTS; ++i) output[(top + i) * kWidth + column] = sums[i];
}

int main() {
    std::vector<int> weights(kTaps), image((kHeight + kTaps - 1) * kWidth), result(kHeight * kWidth);
    for (int i = 0; i < kTaps; ++i) weights[i] = i % 7 - 3;
    for (unsigned i = 0; i < image.size(); ++i) image[i] = i * 2654435761u >> 24;

    int *input, *output;
    CHECK(cudaMalloc(&input, image.size() * sizeof(int)));
    CHECK(cudaMalloc(&output, result.size() * sizeof(int)));
    CHECK(cudaMemcpy(input, image.data(), image.size() * sizeof(int), cudaMemcpyHostToDevice));
    CHECK(cudaMemcpyToSymbol(taps, weights.data(), sizeof(taps)));

    cudaEvent_t start, stop;
    CHECK(cudaEventCreate(&start));
    CHECK(cudaEventCreate(&stop));
    for (int repeat = -1; repeat < kRepeats; ++repeat) {
        if (repeat == 0) CHECK(cudaEventRecord(start));
        filter_columns<<<dim3(kWidth / kBlock, kHeight / OUTPUTS), kBlock>>>(input, output);
    }
    CHECK(cudaEventRecord(stop));
    CHECK(cudaGetLastError());
    CHECK(cudaMemcpy(result.data(), output, result.size() * sizeof(int), cudaMemcpyDeviceToHost));
    float ms = 0;
    CHECK(cudaEventSynchronize(stop));
    CHECK(cudaEventElapsedTime(&ms, start, stop));
    printf("Time = %.6f ms\n", ms / kRepeats);

    std::vector<int> expected(result.size());
    for (int row = 0; row < kHeight; ++row) {
        for (int tap = 0; tap < kTaps; ++tap) {
            for (int column = 0; column < kWidth; ++column) {
                expected[row * kWidth + column] += weights[tap] * image[(row + tap) * kWidth + column];
            }
        }
    }
    printf(result == expected ? "Test passed\n" : "Test failed\n");
    return result != expected;
}
