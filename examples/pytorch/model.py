"""A small model with a CUDA extension in it, timed and checked, with nothing in it for the tuner.

tune -- python3 model.py
tune --run 'python3 model.py'  # its loops too
"""

import sys

import torch
from torch.utils.cpp_extension import load_inline

ROWS = 16384
WIDTH = 1024
REPEATS = 50

KERNEL = r"""
// Scales each row to a root mean square of 1. A warp takes a row.
__global__ void normalise(const float* in, float* out, int rows, int width) {
    const int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
    if (row >= rows) return;
    float sum = 0;
    for (int i = lane; i < width; i += 32) sum += in[row * width + i] * in[row * width + i];
    for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(0xffffffff, sum, step);
    const float factor = rsqrtf(sum / width + 1e-6f);
    for (int i = lane; i < width; i += 32) out[row * width + i] = in[row * width + i] * factor;
}

void launch(const float* in, float* out, int rows, int width) {
    normalise<<<(rows + 7) / 8, 256>>>(in, out, rows, width);
}
"""
BINDING = """
void launch(const float* in, float* out, int rows, int width);

torch::Tensor normalise(torch::Tensor in) {
    torch::Tensor out = torch::empty_like(in);
    launch(in.data_ptr<float>(), out.data_ptr<float>(), in.size(0), in.size(1));
    return out;
}
"""


def main() -> int:
    extension = load_inline("rows", BINDING, KERNEL, functions=["normalise"])
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    widen, narrow = torch.nn.Linear(32, WIDTH).cuda(), torch.nn.Linear(WIDTH, 32).cuda()
    batch = torch.randn(ROWS, 32, device="cuda")
    expected = narrow(torch.nn.functional.rms_norm(widen(batch), [WIDTH], eps=1e-6))
    passed = torch.allclose(narrow(extension.normalise(widen(batch))), expected, rtol=1e-3, atol=1e-4)

    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(REPEATS):
        narrow(extension.normalise(widen(batch)))
    stop.record()
    stop.synchronize()
    print(f"Time = {start.elapsed_time(stop) / REPEATS:.6f} ms")
    print("Test passed" if passed else "Test failed")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
