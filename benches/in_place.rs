//! Timing in place on a real GPU, for any programs: the gain beside random search's, and the pace
//! beside the plain loop's. docs/benchmarks.md gives the method.
//!
//!     cargo bench --bench in_place -- [--parts gain,random,pace] 'SOURCE ARGUMENTS'...

use std::error::Error;
use std::fs;
use std::num::NonZero;
use std::process::Command;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use serde_json::Value;
use warptune::Toolkit;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PACE_SECONDS: u32 = 10;
const PLAIN_CANDIDATES: u32 = 2;
const PLAIN_RUNS: usize = 3;

#[derive(Parser)]
struct Options {
    /// A source and its program's arguments, as one word
    #[arg(required = true)]
    programs: Vec<String>,
    #[arg(long, value_enum, value_delimiter = ',', default_value = "gain,random,pace")]
    parts: Vec<Part>,
    /// The length of the searches for gain
    #[arg(long, default_value_t = 60)]
    seconds: u32,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    Gain,
    Random,
    Pace,
}

struct Program {
    source: String,
    arguments: Vec<String>,
}

impl Program {
    /// One run of `tune` with an empty cache. Gives its result, and prints how it went.
    fn tune(&self, toolkit: &Toolkit, part: Part, seconds: u32) -> Result<Value> {
        let (folder, start) = (tempfile::tempdir()?, Instant::now());
        let options = match part {
            Part::Gain => format!("--time-budget {seconds}"),
            Part::Random => format!("--time-budget {seconds} --strategy random"),
            Part::Pace => format!("--time-budget {PACE_SECONDS} --controls ptx"),
        };
        let output = Command::new(env!("CARGO_BIN_EXE_tune"))
            .args([&self.source, "--timing", "in-place", "--json", "--exec-args"])
            .arg(shlex::try_join(self.arguments.iter().map(String::as_str))?)
            .args(options.split(' '))
            .args(["--nvcc".as_ref(), toolkit.path(), "--run-dir".as_ref(), folder.path()])
            .args(["-o".into(), folder.path().join("best.bin")])
            .env("WARPTUNE_CACHE", folder.path().join("cache"))
            .output()?;
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
        let result: Value = serde_json::from_slice(&output.stdout)?;
        println!(
            "  {part:?}: kernels {:.3}x, program {:.3}x, verified {}, tolerance {}, {:.0?} in all\n    {}",
            kernel_speedup(&result),
            result["speedup"].as_f64().unwrap_or(f64::NAN),
            result["verified"],
            result["in_place"]["tolerance"],
            start.elapsed(),
            result["params"],
        );
        print_load(&result, &fs::read_to_string(folder.path().join("in-place.jsonl"))?)?;
        Ok(result)
    }

    /// Candidates a second when each gets one nvcc build and three runs, in series.
    fn plain_pace(&self, toolkit: &Toolkit, arch: &str) -> Result<f64> {
        let folder = tempfile::tempdir()?;
        let (program, code) = (
            folder.path().join("plain"),
            format!("-gencode=arch={},code={arch}", arch.replace("sm", "compute")),
        );
        let start = Instant::now();
        for level in 0..PLAIN_CANDIDATES {
            let control = format!("-Xptxas=--register-usage-level={level}");
            let words =
                ["-O3", "-std=c++17", &code, &control, &self.source, "-o", &program.to_string_lossy()];
            toolkit.compile(&words, Duration::from_secs(300))?;
            for _ in 0..PLAIN_RUNS {
                if !Command::new(&program).args(&self.arguments).output()?.status.success() {
                    return Err("the plain build failed when it was run".into());
                }
            }
        }
        Ok(f64::from(PLAIN_CANDIDATES) / start.elapsed().as_secs_f64())
    }
}

/// A run that proved no gain keeps the baseline.
fn kernel_speedup(result: &Value) -> f64 {
    result["kernel_speedup"].as_f64().unwrap_or(1.0)
}

/// Distinct code a second.
fn pace(result: &Value) -> f64 {
    result["distinct"].as_f64().unwrap_or(0.0) / result["search_seconds"].as_f64().unwrap_or(f64::NAN)
}

/// How busy the search kept the cores and the GPU, which shows what limits it.
fn print_load(result: &Value, journal: &str) -> Result<()> {
    let trials: Vec<Value> =
        journal.lines().skip(1).map(serde_json::from_str).collect::<serde_json::Result<_>>()?;
    let seconds = result["search_seconds"].as_f64().unwrap_or(f64::NAN);
    let share =
        |path: &str| trials.iter().filter_map(|trial| trial.pointer(path)?.as_f64()).sum::<f64>() / seconds;
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get) as f64;
    let fronts =
        trials.iter().filter(|trial| trial["details"]["build"]["steps"].to_string().contains("cicc"));
    println!(
        "    {} trials in {seconds:.1} s, {} distinct ({:.1} a second), {} invalid, {} front ends; building {:.0}% of the cores, measuring {:.0}% of the time",
        result["trials"],
        result["distinct"],
        pace(result),
        result["invalid"],
        fronts.count(),
        100.0 * share("/details/build/seconds") / cores,
        100.0 * share("/details/gpu_seconds"),
    );
    Ok(())
}

fn main() -> Result<()> {
    let (options, toolkit) = (Options::parse(), Toolkit::find()?);
    let mut figures: Vec<(Part, f64)> = Vec::new();
    for line in &options.programs {
        println!("{line}");
        let words = shlex::split(line).unwrap_or_default();
        let (source, arguments) = words.split_first().ok_or("name a source, and close every quote")?;
        let program = Program { source: source.clone(), arguments: arguments.into() };
        let (mut results, mut arch) = (Vec::new(), None);
        for &part in &options.parts {
            match program.tune(&toolkit, part, options.seconds) {
                Ok(result) => {
                    arch = result["conditions"]["arch"].as_str().map(String::from);
                    results.push((part, result));
                }
                Err(error) => println!("  {part:?} failed:\n{error}"),
            }
        }
        let Some(arch) = arch else { continue };
        let plain = program.plain_pace(&toolkit, &arch)?;
        for (part, result) in results {
            println!(
                "  {part:?}: {:.1}x the plain loop's {plain:.3} candidates a second",
                pace(&result) / plain
            );
            figures.push((
                part,
                if part == Part::Pace { pace(&result) / plain } else { kernel_speedup(&result) },
            ));
        }
    }

    for part in options.parts {
        let mut all: Vec<f64> =
            figures.iter().filter(|(its, _)| *its == part).map(|(_, figure)| *figure).collect();
        all.sort_by(f64::total_cmp);
        let (count, of) = (all.len(), options.programs.len());
        if count > 0 && part == Part::Pace {
            println!(
                "{part:?}: median {:.1}x, over {count} of {of} programs",
                all[(count - 1) / 2].midpoint(all[count / 2])
            );
        } else if count > 0 {
            let mean = all.iter().product::<f64>().powf(1.0 / count as f64);
            println!("{part:?}: geometric mean {mean:.3}x, over {count} of {of} programs");
        }
    }
    Ok(())
}
