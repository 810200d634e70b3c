// Launches one kernel again and again, and prints the host's time for each launch. overhead.py uses it.
//
//     launches COUNT STEPS

#include <chrono>
#include <cstdio>
#include <cstdlib>

#ifndef STRIDE
#define STRIDE 1
#endif

#ifdef WITH_CONSTANT
__constant__ int step = 1;
#else
constexpr int step = 1;
#endif

// Any STRIDE that divides `steps` gives the same result, and a longer one gives it sooner.
__global__ void count(volatile int* total, int steps) {
    for (int done = 0; done < steps; done += STRIDE) *total += STRIDE * step;
}

int main(int, char** words) {
    const int launches = atoi(words[1]), steps = atoi(words[2]), batch = 100;
    int *total, counted = 0;
    cudaMalloc(&total, sizeof *total), cudaMemset(total, 0, sizeof *total);
    count<<<1, 1>>>(total, steps);
    // A batch never fills the queue, so the host never waits inside one.
    std::chrono::duration<double, std::micro> spent{};
    for (int done = 0; done < launches; done += batch) {
        cudaDeviceSynchronize();
        const auto start = std::chrono::steady_clock::now();
        for (int i = 0; i < batch; ++i) count<<<1, 1>>>(total, steps);
        spent += std::chrono::steady_clock::now() - start;
    }
    cudaMemcpy(&counted, total, sizeof counted, cudaMemcpyDeviceToHost);
    printf("%f\n%s\n", launches ? spent.count() / launches : 0, counted == (launches + 1) * steps ? "PASS" : "FAIL");
}
