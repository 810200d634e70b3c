"""Tunes three Triton kernels over the same configs with triton.autotune and with warptune.autotune. It needs a GPU.

python3 benches/triton_autotune.py [KERNEL...]

Each tuner has a process of its own and empty caches, and the time is that of its first launch. Then one more process with
warptune's cache shows that it does not search. Each winner is judged by do_bench.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
import warptune

Launch = Callable[[], torch.Tensor]


@triton.jit  # type: ignore[untyped-decorator]
def matmul(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, n: tl.int32, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr
) -> None:
    rows, columns = tl.program_id(0) * M + tl.arange(0, M), tl.program_id(1) * N + tl.arange(0, N)
    left = a + rows[:, None] * n + tl.arange(0, K)[None, :]
    right = b + tl.arange(0, K)[:, None] * n + columns[None, :]
    total = tl.zeros((M, N), tl.float32)
    for step in range(0, n, K):
        total = tl.dot(tl.load(left + step), tl.load(right + step * n), total)
    tl.store(c + rows[:, None] * n + columns[None, :], total.to(tl.float16))


@triton.jit  # type: ignore[untyped-decorator]
def softmax(source: tl.tensor, target: tl.tensor, n: tl.int32, BLOCK: tl.constexpr) -> None:
    start, lanes = tl.program_id(0) * n, tl.arange(0, BLOCK)
    most, total = -1e30, 0.0
    for step in range(0, n, BLOCK):
        part = tl.load(source + start + step + lanes, mask=step + lanes < n, other=-1e30)
        higher = tl.maximum(most, tl.max(part))
        most, total = higher, total * tl.exp(most - higher) + tl.sum(tl.exp(part - higher))
    for step in range(0, n, BLOCK):
        part = tl.load(source + start + step + lanes, mask=step + lanes < n)
        tl.store(target + start + step + lanes, tl.exp(part - most) / total, mask=step + lanes < n)


@triton.jit  # type: ignore[untyped-decorator]
def layer_norm(source: tl.tensor, target: tl.tensor, n: tl.int32, BLOCK: tl.constexpr) -> None:
    start, lanes = tl.program_id(0) * n, tl.arange(0, BLOCK)
    sums, squares = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for step in range(0, n, BLOCK):
        part = tl.load(source + start + step + lanes, mask=step + lanes < n, other=0.0)
        sums, squares = sums + part, squares + part * part
    mean = tl.sum(sums) / n
    scale = tl.rsqrt(tl.sum(squares) / n - mean * mean + 1e-5)
    for step in range(0, n, BLOCK):
        part = tl.load(source + start + step + lanes, mask=step + lanes < n)
        tl.store(target + start + step + lanes, (part - mean) * scale, mask=step + lanes < n)


def prepare(name: str, autotune: Callable[..., Any]) -> tuple[Any, Launch, torch.Tensor]:
    """Gives the tuned kernel, what launches it, and the right answer."""
    torch.manual_seed(0)
    if name == "matmul":
        tiles = [(64, 64), (64, 128), (128, 64), (128, 128), (128, 256)]
        configs = [
            triton.Config({"M": m, "N": n, "K": k}, num_warps=warps, num_stages=stages)
            for m, n in tiles
            for k in (32, 64)
            for warps in (4, 8)
            for stages in (3, 4)
        ]
        kernel, size = autotune(configs, ["n"])(matmul), 4096
        a, b, c = torch.randn(3, size, size, device="cuda", dtype=torch.half)
        launch = kernel[lambda meta: (size // meta["M"], size // meta["N"])]
        return kernel, lambda: (launch(a, b, c, size), c)[1], a @ b
    blocks = (256, 512, 1024, 2048, 4096, 8192)
    configs = [triton.Config({"BLOCK": block}, num_warps=warps) for block in blocks for warps in (1, 2, 4, 8, 16)]
    kernel = autotune(configs, ["n"])(softmax if name == "softmax" else layer_norm)
    source, target = torch.randn(2, 4096, 6000, device="cuda")
    right = source.softmax(1) if name == "softmax" else torch.nn.functional.layer_norm(source, [6000])
    return kernel, lambda: (kernel[(4096,)](source, target, 6000), target)[1], right


def measure(name: str, tuner: str) -> None:
    kernel, launch, right = prepare(name, triton.autotune if tuner == "triton" else warptune.autotune)
    torch.cuda.synchronize()
    start = time.perf_counter()
    output = launch()
    torch.cuda.synchronize()
    row = {"kernel": name, "tuner": tuner, "seconds": time.perf_counter() - start, "config": str(kernel.best_config)}
    torch.testing.assert_close(output, right, rtol=1e-2, atol=1e-2 * right.abs().median().item())
    row["ms"] = triton.testing.do_bench(launch, rep=300, return_mode="median")
    if result := getattr(kernel, "result", None):
        row["search"] = {
            field: result.json[field] for field in ("trials", "invalid", "setup_seconds", "search_seconds")
        }
        row["params"] = result.params
    print(json.dumps(row), flush=True)


def main() -> None:
    if sys.argv[1:2] == ["--child"]:
        return measure(*sys.argv[2:])
    for name in sys.argv[1:] or ["matmul", "softmax", "layer_norm"]:
        for tuners in (["triton"], ["warptune", "warptune again"]):
            with tempfile.TemporaryDirectory() as empty:
                caches = {each: f"{empty}/{each}" for each in ["WARPTUNE_CACHE", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"]}
                for tuner in tuners:
                    subprocess.run(
                        [sys.executable, __file__, "--child", name, tuner], env=os.environ | caches, check=True
                    )


if __name__ == "__main__":
    main()
