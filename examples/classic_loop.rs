//! The tuning loop written by hand: take each candidate's hex, write it to a file, build with
//! `--apply-controls`, run the program, and return its time or `INVALID_SCORE`.
//!
//!     cargo run --release --example classic_loop -- examples/reduction.cu sm_90 [GENERATIONS]
//!
//! `Tuner` adds what this leaves out: parallel builds, skipping repeats, and proof of the gain.

use std::error::Error;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use regex::Regex;
use warptune::{Candidate, ControlSet, ControlSpace, INVALID_SCORE, Space, Toolkit};

fn build_and_time(toolkit: &Toolkit, source: &str, arch: &str, hex: &str) -> Result<f64, Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let [blob, program] =
        ["controls.bin", "program"].map(|name| folder.path().join(name).display().to_string());
    fs::write(&blob, hex::decode(hex)?)?;

    let arguments = ["-O3", "-std=c++17", "-arch", arch, "--apply-controls", &blob, source, "-o", &program];
    toolkit.compile(&arguments, Duration::from_secs(120))?;

    let run = Command::new("timeout").args(["--signal=KILL", "60", &program]).output()?;
    let output = String::from_utf8_lossy(&run.stdout);
    if !run.status.success() || !output.contains("Test passed") {
        return Err(
            format!("the program did not pass: {}", String::from_utf8_lossy(&run.stderr).trim()).into()
        );
    }
    let time = Regex::new(r"Time = (\S+) s")?.captures(&output).ok_or("the program printed no time")?;
    Ok(time[1].parse()?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [source, arch, rest @ ..] = &arguments[..] else {
        return Err("usage: classic_loop SOURCE ARCH [GENERATIONS]".into());
    };
    let generations = rest.first().map_or(Ok(3), |number| number.parse())?;

    let toolkit = Toolkit::find()?;
    let controls = ControlSpace::new(toolkit.version(), ControlSet::Default, Space::builder())?;
    let objective = |candidate: &Candidate| {
        build_and_time(&toolkit, source, arch, &candidate.hex()).unwrap_or_else(|error| {
            eprintln!("trial {}: {error}", candidate.index());
            INVALID_SCORE
        })
    };
    let result = controls.search().generations(generations).pool_size(5).run(&objective)?;

    let best = result.best().ok_or("every candidate failed")?;
    let blob = controls.blob(best.config());
    fs::write("classic_best_config.bin", blob.to_bytes())?;
    println!("{} s, unconfirmed, saved as classic_best_config.bin:\n{blob}", best.score());
    Ok(())
}
