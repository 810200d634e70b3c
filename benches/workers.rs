//! How throughput grows with workers, and what going through one costs. docs/benchmarks.md gives the method.
//!
//!     cargo bench --bench workers                        # needs no GPU
//!     cargo bench --bench workers -- --tune 'ARGUMENTS'  # those of a `tune`, here and through a worker

use std::collections::HashMap;
use std::error::Error;
use std::fs;
use std::process::Command;

use clap::Parser;
use serde_json::Value;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The shortest stretch with every worker in it that is worth a figure.
const LEAST_SECONDS: f64 = 5.0;

#[derive(Parser)]
struct Options {
    /// Compare the local rate of this search with that through `exec:` (repeatable)
    #[arg(long, allow_hyphen_values = true)]
    tune: Vec<String>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

/// The result and the journal's trials of one run, from an empty cache.
fn run(before: &str, after: &[&str]) -> Result<(Value, Vec<Value>)> {
    let folder = tempfile::tempdir()?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_tune"));
    command
        .args(shlex::split(before).ok_or("close every quote")?)
        .env("WARPTUNE_CACHE", folder.path().join("cache"));
    command.args(["--json", "--run-dir"]).arg(folder.path()).arg("-o").arg(folder.path().join("best"));
    let output = command.args(after).output()?;
    let result = serde_json::from_slice(&output.stdout)
        .map_err(|_| String::from_utf8_lossy(&output.stderr).into_owned())?;
    let journal = fs::read_to_string(folder.path().join("journal.jsonl")).unwrap_or_default();
    Ok((result, journal.lines().skip(1).map(serde_json::from_str).collect::<serde_json::Result<_>>()?))
}

/// Trials a second, from the moment when the last worker finished its first.
fn throughput(workers: usize) -> Result<f64> {
    let search = format!(
        "search --param A=1..100 --param B=1..100 --param C=1..100 --remote exec:env --workers {workers} --time-budget 20"
    );
    let (_, trials) = run(&search, &["--", "sh", "-c", "sleep 0.2; echo $(({A} * {B} % {C}))"])?;
    let (at, mut firsts) = (|trial: &Value| trial["at"].as_f64().unwrap_or(0.0), HashMap::new());
    trials
        .iter()
        .for_each(|trial| _ = firsts.entry(trial["details"]["worker"].as_u64()).or_insert(at(trial)));
    let (start, end) = (firsts.values().copied().fold(0.0, f64::max), trials.last().map_or(0.0, at));
    if firsts.len() != workers
        || end - start < LEAST_SECONDS
        || trials.iter().any(|trial| !trial["score"].is_f64())
    {
        return Err(
            format!("{} of {workers} workers took part, for {:.1} s", firsts.len(), end - start).into()
        );
    }
    Ok(trials.iter().filter(|trial| at(trial) > start).count() as f64 / (end - start))
}

fn main() -> Result<()> {
    let options = Options::parse();
    for arguments in &options.tune {
        let mut rates = Vec::new();
        for (name, more) in [("here", &["--workers", "1"][..]), ("through exec:", &["--remote", "exec:env"])]
        {
            let (result, _) = run(arguments, more)?;
            let rate = |count: &str| {
                result[count].as_f64().unwrap_or(0.0) / result["search_seconds"].as_f64().unwrap_or(f64::NAN)
            };
            let [trials, distinct] = ["trials", "distinct"].map(rate);
            println!(
                "{name} {trials:.1} trials and {distinct:.1} distinct a second; speedup {}, in {} s",
                result["speedup"], result["total_seconds"]
            );
            rates.push([trials, distinct]);
        }
        println!(
            "{arguments}: {:.0}% of the trials, {:.0}% of the distinct",
            100.0 * rates[1][0] / rates[0][0],
            100.0 * rates[1][1] / rates[0][1]
        );
    }
    let mut one = None;
    for workers in [1, 8, 64].into_iter().filter(|_| options.tune.is_empty()) {
        let rate = throughput(workers)?;
        println!("{workers} workers: {rate:.2} trials a second, {:.1}x", rate / *one.get_or_insert(rate));
    }
    Ok(())
}
