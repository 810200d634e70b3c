// cub::DeviceReduce::Sum on the input of examples/reduction.cu, timed in the same way.
// SUM is the type of the total. As `unsigned` it wraps, which is less work than the example does.

#include <cstdint>
#include <cstdio>
#include <cub/device/device_reduce.cuh>
#include <vector>

constexpr int kCount = 64 << 20;
constexpr int kWarmUps = 5;
constexpr int kRepeats = 100;

int main() {
    std::vector<int> values(kCount);
    SUM expected = 0, result = 0;
    for (int i = 0; i < kCount; ++i) expected += values[i] = static_cast<uint32_t>(i) * 2654435761u >> 24;

    int* input;
    SUM* total;
    void* scratch = nullptr;
    size_t scratch_bytes = 0;
    cudaMalloc(&input, kCount * sizeof(int));
    cudaMalloc(&total, sizeof(SUM));
    cudaMemcpy(input, values.data(), kCount * sizeof(int), cudaMemcpyHostToDevice);
    cub::DeviceReduce::Sum(scratch, scratch_bytes, input, total, kCount);
    cudaMalloc(&scratch, scratch_bytes);

    cudaEvent_t start, stop;
    cudaEventCreate(&start);
    cudaEventCreate(&stop);
    for (int repeat = -kWarmUps; repeat < kRepeats; ++repeat) {
        if (repeat == 0) cudaEventRecord(start);
        cub::DeviceReduce::Sum(scratch, scratch_bytes, input, total, kCount);
    }
    cudaEventRecord(stop);
    cudaMemcpy(&result, total, sizeof(SUM), cudaMemcpyDeviceToHost);

    float ms = 0;
    cudaEventElapsedTime(&ms, start, stop);
    const bool passed = cudaGetLastError() == cudaSuccess && result == expected;
    printf("Time = %.9f s\nTest %s\n", ms / 1e3 / kRepeats, passed ? "passed" : "failed");
    return !passed;
}
