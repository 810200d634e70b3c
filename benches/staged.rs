//! What staged builds save on a candidate that changes only PTX or ptxas settings. It needs no GPU.
//! docs/benchmarks.md gives the method.
//!
//!     cargo bench --bench staged

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use warptune::Toolkit;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PLAIN_BUILDS: usize = 5;

fn median(mut seconds: Vec<f64>) -> Result<f64> {
    seconds.sort_by(f64::total_cmp);
    Ok(*seconds.get(seconds.len() / 2).ok_or("nothing was measured")?)
}

/// The build times of the candidates that ran ptxas and nothing before it, one at a time, from an
/// empty cache.
fn staged_seconds(source: &Path, objective: &str, toolkit: &Toolkit) -> Result<Vec<f64>> {
    let folder = tempfile::tempdir()?;
    let mut tune = Command::new(env!("CARGO_BIN_EXE_tune"));
    tune.arg(source).args([
        "--objective",
        objective,
        "--jobs=1",
        "--generations=1",
        "--pool-size=60",
        "--runs=1",
        "--run-dir=run",
        "--arch=90",
    ]);
    let output = tune
        .current_dir(&folder)
        .env("WARPTUNE_CACHE", folder.path())
        .env("CUDACXX", toolkit.path())
        .env("CUDA_VISIBLE_DEVICES", "")
        .output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    let mut seconds = Vec::new();
    for line in fs::read_to_string(folder.path().join("run/journal.jsonl"))?.lines() {
        let trial: Value = serde_json::from_str(line)?;
        let changes_front_end =
            trial["params"].as_object().into_iter().flatten().any(|(name, _)| name.starts_with("unroll:"));
        let build = &trial["details"]["build"];
        if build["steps"][0] == "ptxas" && !changes_front_end {
            seconds.extend(build["seconds"].as_f64());
        }
    }
    Ok(seconds)
}

fn main() -> Result<()> {
    let (toolkit, folder) = (Toolkit::find()?, tempfile::tempdir()?);
    for name in ["reduction", "spills"] {
        // The same program, but for a first line of `main` that lets it pass with no GPU.
        let early_exit =
            r#"int main() { if (!getenv("USE_GPU")) return !puts("Time = 1.000 ms\nTest passed");"#;
        let text = fs::read_to_string(format!("examples/{name}.cu"))?
            .replace("// tune:", "//")
            .replace("int main() {", early_exit);
        let source = folder.path().join(format!("{name}.cu"));
        fs::write(&source, text)?;

        let mut plain = Vec::new();
        for _ in 0..PLAIN_BUILDS {
            let (start, program) = (Instant::now(), folder.path().join("plain"));
            toolkit.compile(
                &[
                    "-O3",
                    "-std=c++17",
                    "-gencode=arch=compute_90,code=sm_90",
                    &source.to_string_lossy(),
                    "-o",
                    &program.to_string_lossy(),
                ],
                Duration::MAX,
            )?;
            plain.push(start.elapsed().as_secs_f64());
        }
        let plain = median(plain)?;
        println!("{name}.cu, nvcc {}: a plain build takes {plain:.3} s", toolkit.version());
        for (product, objective) in [("cubin", "spills"), ("program", "time")] {
            let seconds = staged_seconds(&source, objective, &toolkit)?;
            let (candidates, staged) = (seconds.len(), median(seconds)?);
            println!(
                "  {product}: {staged:.3} s, the median of {candidates} candidates; {:.1}x faster",
                plain / staged
            );
        }
    }
    Ok(())
}
