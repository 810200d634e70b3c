//! Filters an image again whenever the kernel's file is saved, with no rebuild of this program.
//!
//!     cargo run --example live_filter -- examples/filter.cu
//!
//! Keep filtered.ppm open in a viewer, and edit the filter.

use std::error::Error;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use warptune::{ErrorKind, Jit, Module};

const SIDE: u32 = 1024;
const OUTPUT: &str = "filtered.ppm";

/// Coloured squares, whose edges show what a filter does.
fn test_card() -> Vec<u8> {
    let pixel = |at: u32| {
        let (x, y) = (at % SIDE, at / SIDE);
        [(x / 4) as u8, (y / 4) as u8, if (x / 32 + y / 32) % 2 == 0 { 255 } else { 0 }]
    };
    (0..SIDE * SIDE).flat_map(pixel).collect()
}

fn apply(module: &Module, image: &[u8]) -> Result<Vec<u8>, Box<dyn Error>> {
    let context = CudaContext::new(0)?;
    let loaded = context.load_module(Ptx::from_binary(module.bytes().to_vec()))?;
    let (filter, stream) = (loaded.load_function(module.kernel("filter")?)?, context.default_stream());
    let (input, mut output) = (stream.clone_htod(image)?, stream.alloc_zeros::<u8>(image.len())?);
    let shape =
        LaunchConfig { grid_dim: (SIDE / 16, SIDE / 16, 1), block_dim: (16, 16, 1), shared_mem_bytes: 0 };
    // SAFETY: these are the arguments that filter.cu takes, and both buffers hold SIDE * SIDE pixels.
    unsafe {
        stream.launch_builder(&filter).arg(&input).arg(&mut output).arg(&SIDE).arg(&SIDE).launch(shape)
    }?;
    Ok(stream.clone_dtoh(&output)?)
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let (mut jit, image) = (Jit::new(env::args().nth(1).unwrap_or("examples/filter.cu".into())), test_card());
    let mut context = None;
    loop {
        let start = Instant::now();
        match jit.reload() {
            None => thread::sleep(Duration::from_millis(50)),
            // Such as no GPU. cudarc would panic where there is no driver, so it is not called before this.
            Some(Err(error)) if error.kind() != ErrorKind::Input => {
                eprintln!("{error}");
                return Ok(ExitCode::FAILURE);
            }
            Some(Err(error)) if error.diagnostics().is_empty() => eprintln!("{error}"),
            Some(Err(error)) => error.diagnostics().iter().for_each(|diagnostic| eprintln!("{diagnostic}")),
            Some(Ok(module)) => {
                let took = start.elapsed();
                module.warnings().iter().for_each(|warning| eprintln!("{warning}"));
                // Held, so that the driver does not set it up again for each edit.
                context.get_or_insert(CudaContext::new(0)?);
                match apply(&module, &image) {
                    Ok(pixels) => {
                        fs::write(OUTPUT, [format!("P6 {SIDE} {SIDE} 255\n").into_bytes(), pixels].concat())?
                    }
                    Err(error) => {
                        eprintln!("it does not run: {error}");
                        context = None;
                        continue;
                    }
                }
                println!(
                    "{} in {took:.1?}, and wrote {OUTPUT}",
                    if module.was_cached() { "Found it" } else { "Compiled it" }
                );
            }
        }
    }
}
