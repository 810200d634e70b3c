//! How long a load at run time takes: cold and cached, and on a GPU, as a cubin and as PTX.
//! docs/benchmarks.md gives the method.
//!
//!     cargo bench --bench jit

use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::time::Instant;
use std::{env, fs};

use cudarc::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;
use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use warptune::Jit;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const ROUNDS: usize = 5;
const LAUNCHES: usize = 20;
const SIDE: u32 = 2048;

/// The example's matrix product, with tiles of 128 by 128 by 16, and 8 by 8 for each thread.
fn matmul(folder: &Path) -> Jit {
    Jit::new(folder.join("kernel.cu")).define("TILE_M", 128).define("TILE_N", 128).define("TILE_K", 16)
}

/// Each measurement is a process of its own, as a restarted application is. It prints milliseconds.
fn measure(what: &str, folder: &Path) -> Result<()> {
    let ms = |start: Instant| start.elapsed().as_secs_f64() * 1e3;
    if what == "compile" {
        let start = Instant::now();
        let module = matmul(folder).arch("90".parse()?).compile()?;
        println!("{} {}", ms(start), u8::from(module.was_cached()));
        return Ok(());
    }
    let module = if what == "ptx" { matmul(folder).ptx() } else { matmul(folder) }.compile()?;
    let context = CudaContext::new(0)?;
    let (stream, start) = (context.default_stream(), Instant::now());
    let loaded = context.load_module(Ptx::from_binary(module.bytes().to_vec()))?;
    let (kernel, load_ms) = (loaded.load_function(module.kernel("matmul")?)?, ms(start));

    let values: Vec<f32> = (0..SIDE * SIDE).map(|index| (index % 997) as f32 / 997.0).collect();
    let (input, mut output) = (stream.clone_htod(&values)?, stream.alloc_zeros::<f32>(values.len())?);
    let shape = LaunchConfig {
        grid_dim: (SIDE / 128, SIDE / 128, 1),
        block_dim: (16, 16, 1),
        shared_mem_bytes: 16384,
    };
    let mut time = || -> Result<f32> {
        let start = stream.record_event(Some(CU_EVENT_DEFAULT))?;
        for _ in 0..LAUNCHES {
            let mut launch = stream.launch_builder(&kernel);
            launch.arg(&SIDE).arg(&SIDE).arg(&SIDE).arg(&input).arg(&input).arg(&mut output);
            // SAFETY: these are the kernel's arguments, and each buffer holds a whole matrix.
            unsafe { launch.launch(shape) }?;
        }
        Ok(start.elapsed_ms(&stream.record_event(Some(CU_EVENT_DEFAULT))?)? / LAUNCHES as f32)
    };
    println!("{load_ms} {}", time().and_then(|_| time())?);
    Ok(())
}

fn child(what: &str, folder: &Path, nvrtc: &str) -> Result<[f64; 2]> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["--measure", what]).arg(folder).env("CUDA_CACHE_PATH", folder.join("driver"));
    command.env("WARPTUNE_CACHE", folder.join("cache")).envs(nvrtc.split_once('='));
    let output = command.output()?;
    let numbers =
        String::from_utf8(output.stdout)?.split_whitespace().flat_map(str::parse).collect::<Vec<f64>>();
    numbers.try_into().map_err(|_| String::from_utf8_lossy(&output.stderr).into())
}

/// An empty cache, and a kernel that includes a header.
fn fresh() -> Result<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("work.h"), "#define WORK_M 8\n#define WORK_N 8\n")?;
    fs::write(
        folder.path().join("kernel.cu"),
        concat!("#include \"work.h\"\n", include_str!("../examples/matmul.cu")),
    )?;
    Ok(folder)
}

fn medians<const N: usize>(round: impl Fn(&Path) -> Result<[f64; N]>) -> Result<[f64; N]> {
    let rounds = (0..ROUNDS).map(|_| round(fresh()?.path())).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|place| {
        let mut column: Vec<f64> = rounds.iter().map(|round| round[place]).collect();
        *column.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1
    }))
}

fn main() -> Result<()> {
    if let [_, flag, what, folder] = &env::args().collect::<Vec<_>>()[..]
        && flag == "--measure"
    {
        return measure(what, folder.as_ref());
    }
    // A child's cache is empty, so it would not find a toolkit that was fetched into this one's.
    // SAFETY: there is no other thread yet.
    unsafe { env::set_var("CUDACXX", warptune::Toolkit::find()?.path()) };
    for (compiler, nvrtc) in [("NVRTC", ""), ("nvcc", "WARPTUNE_NVRTC=none")] {
        let [cold, cached] = medians(|folder| {
            let (cold, cached) = (child("compile", folder, nvrtc)?, child("compile", folder, nvrtc)?);
            fs::write(folder.join("work.h"), "#define WORK_M 4\n#define WORK_N 8\n")?;
            match [cold[1], cached[1], child("compile", folder, nvrtc)?[1]] {
                [0.0, 1.0, 0.0] => Ok([cold[0], cached[0]]),
                hits => {
                    Err(format!("the cache should miss, hit, and miss after the header changes: {hits:?}")
                        .into())
                }
            }
        })?;
        println!(
            "{compiler}: cold {cold:.1} ms, cached {cached:.2} ms, {:.0}x; a changed header is noticed",
            cold / cached
        );
    }
    if let Err(error) = matmul(fresh()?.path()).compile() {
        println!("Nothing is loaded: {error}");
        return Ok(());
    }
    for what in ["cubin", "ptx"] {
        let [first, again, kernel] = medians(|folder| {
            let (first, again) = (child(what, folder, "")?, child(what, folder, "")?);
            Ok([first[0], again[0], again[1]])
        })?;
        println!(
            "{what}: the driver loads it in {first:.2} ms, and next time {again:.2} ms; the kernel takes {kernel:.4} ms"
        );
    }
    Ok(())
}
