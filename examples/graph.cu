// Blurs an image again and again, with the passes recorded once in a CUDA graph. With any argument it launches them
// one by one instead.
//
//     tune graph.cu

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int kSide = 2048;
constexpr int kRadius = 8;
constexpr int kBlursInGraph = 4;
constexpr int kRepeats = 10;

void check(cudaError_t status) {
    if (status != cudaSuccess) fprintf(stderr, "%s\n", cudaGetErrorString(status)), exit(1);
}

// Averages along rows with a `step` of 1, and along columns with one of `side`. The image wraps around.
__global__ void blur(const float* in, float* out, int side, int step, int radius) {
    const int pixel = blockIdx.x * blockDim.x + threadIdx.x, along = pixel / step % side;
    float sum = 0;
    for (int offset = -radius; offset <= radius; ++offset) {
        sum += in[pixel + (((along + offset) & (side - 1)) - along) * step];
    }
    out[pixel] = sum / (2 * radius + 1);
}

int main(int count, char**) {
    // A blur only weakens a wave, and by a known factor.
    const double angle = 2 * M_PI * 4 / kSide, width = 2 * kRadius + 1;
    const double factor = pow(sin(width * angle / 2) / (width * sin(angle / 2)), 2 * kBlursInGraph * (kRepeats + 1));
    std::vector<float> wave(kSide * kSide), blurred(wave.size());
    for (int i = 0; i < kSide * kSide; ++i) wave[i] = sin(angle * (i / kSide + i % kSide));

    float *image, *halfway, ms = 0;
    cudaStream_t stream;
    cudaEvent_t start, stop;
    check(cudaMalloc(&image, sizeof(float) * wave.size()));
    check(cudaMalloc(&halfway, sizeof(float) * wave.size()));
    check(cudaMemcpy(image, wave.data(), sizeof(float) * wave.size(), cudaMemcpyHostToDevice));
    check(cudaStreamCreate(&stream));
    check(cudaEventCreate(&start));
    check(cudaEventCreate(&stop));

    const auto launch_blurs = [&] {
        for (int i = 0; i < kBlursInGraph; ++i) {
            blur<<<kSide * kSide / 256, 256, 0, stream>>>(image, halfway, kSide, 1, kRadius);
            blur<<<kSide * kSide / 256, 256, 0, stream>>>(halfway, image, kSide, kSide, kRadius);
        }
        return cudaGetLastError();
    };
    cudaGraphExec_t blurs = nullptr;
    if (count == 1) {
        cudaGraph_t graph;
        check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        check(launch_blurs());
        check(cudaStreamEndCapture(stream, &graph));
        check(cudaGraphInstantiate(&blurs, graph));
    }
    for (int repeat = -1; repeat < kRepeats; ++repeat) {
        if (repeat == 0) check(cudaEventRecord(start, stream));
        check(blurs ? cudaGraphLaunch(blurs, stream) : launch_blurs());
    }
    check(cudaEventRecord(stop, stream));
    check(cudaMemcpy(blurred.data(), image, sizeof(float) * wave.size(), cudaMemcpyDeviceToHost));
    check(cudaEventElapsedTime(&ms, start, stop));

    bool passed = true;
    for (size_t i = 0; i < wave.size(); ++i) passed &= fabs(blurred[i] - factor * wave[i]) < 1e-4;
    printf("Time = %.6f ms\nTest %s\n", ms / kRepeats, passed ? "passed" : "failed");
    return !passed;
}
