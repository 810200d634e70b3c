// Nearest-neighbour upsampling, launched as often as its argument says. energy.py tunes it.

#include <cstdio>
#include <cstdlib>
#include <vector>

__global__ void upsample(const short* source, short* target, int count, int width, int scale) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) target[i] = source[i / (width * scale) / scale * width + i % (width * scale) / scale];
}

int main(int argc, char** argv) {
    const int repeats = argc > 1 ? atoi(argv[1]) : 10, width = 1000, height = 2000, scale = 3;
    const int count = width * height * scale * scale;
    std::vector<short> values(width * height);
    for (size_t i = 0; i < values.size(); ++i) values[i] = i * 2654435761u >> 8;
    short *source, *target, last = 0;
    cudaMalloc(&source, 2 * values.size()), cudaMalloc(&target, 2 * count);
    cudaMemcpy(source, values.data(), 2 * values.size(), cudaMemcpyHostToDevice);
    for (int repeat = 0; repeat < repeats; ++repeat) upsample<<<count / 256 + 1, 256>>>(source, target, count, width, scale);
    const bool passed = !cudaMemcpy(&last, target + count - 1, 2, cudaMemcpyDeviceToHost) && last == values.back();
    puts(passed ? "PASS" : "FAIL");
    return !passed;
}
