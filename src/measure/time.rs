//! Finding the time in what a program printed.

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::text::{excerpt, regex};

const NUMBER: &str = r"[-+]?(?:[0-9]+(?:[.,][0-9]+)*\.?|\.[0-9]+)(?:e[-+]?[0-9]+)?|[-+]?\b(?:nan|inf)\b";
const UNIT: &str = r"(?:nano|micro|milli|[nuµμm])?(?:seconds?|secs?|s)";

/// A time that was found, and where.
#[derive(Clone, Debug)]
pub(super) struct Reading {
    pub ms: f64,
    /// One step of the last printed digit.
    pub step_ms: f64,
    pub line: String,
    /// Which of the times on its line this is.
    nth: usize,
}

/// How the time is found in each run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum TimeRule {
    /// The user's pattern.
    Pattern(#[serde(with = "super::program::as_text")] Regex),
    /// The line with the words of the baseline's line, whatever its numbers.
    Like { shape: String, nth: usize },
}

impl TimeRule {
    pub fn from_pattern(pattern: &str) -> Result<Self> {
        let regex = super::program::compile("--time-regex", pattern)?;
        if regex.captures_len() < 2 {
            return Err(Error::input(
                "--time-regex needs a group around the number, as in 'Kernel: ([0-9.]+) ms'",
            ));
        }
        Ok(Self::Pattern(regex))
    }

    /// Picks the one time in the baseline's output. With several it lists them, and never guesses.
    pub fn learn(output: &str) -> Result<Self, String> {
        let mut found: Vec<Reading> = output.lines().flat_map(readings).collect();
        let is_labelled =
            |reading: &Reading| regex!(r"(?i)time|elapsed|took|duration|latency").is_match(&reading.line);
        let is_of_the_host = |reading: &Reading| {
            regex!(r"(?i)\b(?:cpu|host)\b").is_match(&reading.line)
                && !regex!(r"(?i)gpu|kernel|device|cuda").is_match(&reading.line)
        };
        if found.iter().any(|reading| !is_of_the_host(reading)) {
            found.retain(|reading| !is_of_the_host(reading));
        }
        match &found[..] {
            [] => Err("it printed no time, such as `Time = 0.00077 s`".into()),
            [reading] => Ok(Self::Like { shape: shape(&reading.line), nth: reading.nth }),
            _ => {
                found.sort_by_key(|reading| !is_labelled(reading));
                let mut lines: Vec<String> =
                    found.iter().map(|reading| format!("  {}", excerpt(reading.line.trim()))).collect();
                lines.dedup();
                lines.truncate(12);
                Err(format!("it printed {} times:\n{}", found.len(), lines.join("\n")))
            }
        }
    }

    /// The time of one run. It is always positive and finite.
    pub fn read(&self, output: &str) -> Result<Reading, String> {
        let found: Vec<Reading> = match self {
            Self::Pattern(pattern) => pattern
                .captures_iter(output)
                .map(|found| matched(output, &found))
                .collect::<Result<_, _>>()?,
            Self::Like { shape: wanted, nth } => {
                let all = output.lines().flat_map(readings);
                all.filter(|reading| reading.nth == *nth && shape(&reading.line) == *wanted).collect()
            }
        };
        match <[Reading; 1]>::try_from(found) {
            Ok([reading]) if reading.ms > 0.0 && reading.ms.is_finite() => Ok(reading),
            Ok([reading]) => {
                Err(format!("the time in \"{}\" is not a positive number", excerpt(reading.line.trim())))
            }
            Err(found) if found.is_empty() => Err("it did not print the line with the time".into()),
            Err(found) => Err(format!("it printed the line with the time {} times", found.len())),
        }
    }
}

/// The times on one line, with the unit after the number or in brackets before it.
fn readings(line: &str) -> Vec<Reading> {
    let unit_after = regex!(&format!(r"(?i)(?:^|[^\w.,+-])({NUMBER})\s*[(\[]?({UNIT})\b(/?)"));
    let unit_before = regex!(&format!(r"(?i)(?:[(\[]|\bin |_)({UNIT})[)\]]?\s*[:=]\s*({NUMBER})"));
    let after =
        unit_after.captures_iter(line).map(|found| found.extract().1).map(|[number, unit, _]| (number, unit));
    let mut pairs: Vec<_> = after.collect();
    if pairs.is_empty() {
        pairs.extend(
            unit_before
                .captures_iter(line)
                .map(|found| found.extract().1)
                .map(|[unit, number]| (number, unit)),
        );
    }
    pairs
        .into_iter()
        .enumerate()
        .filter_map(|(nth, (number, unit))| reading(number, unit, line, nth))
        .collect()
}

/// What the user's pattern found. The unit is its second group, or else stands beside the number.
fn matched(output: &str, found: &regex::Captures<'_>) -> Result<Reading, String> {
    let number = found.get(1).ok_or("the group of --time-regex matched nothing")?;
    let start = output[..number.start()].rfind('\n').map_or(0, |end| end + 1);
    let (before, after) =
        (&output[start..number.start()], output[number.end()..].lines().next().unwrap_or(""));
    let beside = || {
        let unit = regex!(&format!(r"(?i)^\s*[(\[]?({UNIT})\b")).captures(after).or_else(|| {
            regex!(&format!(r"(?i)(?:[(\[]|\bin |_)({UNIT})[)\]]?\s*[:=]?\s*$")).captures(before)
        });
        unit?.get(1)
    };
    let unit = found.get(2).or_else(beside).map_or("s", |unit| unit.as_str());
    let line = format!("{before}{}{after}", number.as_str());
    reading(number.as_str().trim(), unit.trim(), &line, 0)
        .ok_or_else(|| format!("`{} {}` is not a time", excerpt(number.as_str()), excerpt(unit)))
}

fn reading(number: &str, unit: &str, line: &str, nth: usize) -> Option<Reading> {
    let unit = unit.to_lowercase();
    if !regex!(&format!("^{UNIT}$")).is_match(&unit) {
        return None;
    }
    let unit_ms = match unit.chars().next()? {
        's' => 1e3,
        'n' => 1e-6,
        'm' if !unit.starts_with("micro") => 1.0,
        _ => 1e-3,
    };
    // A lone comma is a decimal comma. Among other separators it groups thousands.
    let number = match (number.matches(',').count(), number.rfind(',') > number.rfind('.')) {
        (1, true) => number.replace('.', "").replace(',', "."),
        _ => number.replace(',', ""),
    };
    let (digits, exponent) = number.split_once(['e', 'E']).unwrap_or((&number, "0"));
    let decimals = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let step = 10_f64.powf(exponent.parse::<f64>().unwrap_or(0.0) - decimals as f64);
    Some(Reading {
        ms: number.parse::<f64>().ok()? * unit_ms,
        step_ms: step * unit_ms,
        line: line.into(),
        nth,
    })
}

/// A line without its numbers, its unit or its spacing, all of which may differ between runs.
fn shape(line: &str) -> String {
    regex!(&format!(r"(?i)(?:{NUMBER})(?:\s*[(\[]?{UNIT}\b)?|\s")).replace_all(line, "").into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(output: &str) -> Result<f64, String> {
        Ok(TimeRule::learn(output)?.read(output)?.ms)
    }

    #[test]
    fn the_usual_forms_are_read() {
        for line in [
            "Time = 0.00077 s",
            "Reduction, Throughput = 348.6 GB/s, Time = 0.00077 s, Size = 64 Elements",
            "kernel: 0.77ms",
            "Average kernel execution time: 770.0 (us)",
            "time (ms): 0.77",
            "elapsed_ms=0.77",
            "took 7.7e-4 seconds",
            "Zeit: 0,77 ms",
            "770000 ns/iteration",
            "770 µs",
            "CPU time: 90 ms\nGPU time: 0.77 ms",
        ] {
            assert!((time(line).unwrap() - 0.77).abs() < 1e-12, "{line}");
        }
        assert_eq!(time("Time: 1,234.5 ms"), Ok(1234.5));
    }

    #[test]
    fn a_time_must_be_positive_and_finite() {
        for number in ["0", "0.000", "-1.5", "nan", "-nan", "inf", "1e999"] {
            assert!(
                time(&format!("Time = {number} s")).unwrap_err().contains("not a positive number"),
                "{number}"
            );
        }
    }

    #[test]
    fn several_times_are_listed_and_none_is_guessed() {
        let error = time("copy: 3 ms\nkernel: 1 ms").unwrap_err();
        assert!(error.contains("copy: 3 ms") && error.contains("kernel: 1 ms"), "{error}");
        assert!(time("64 streams, 5 samples, sm_90s").unwrap_err().contains("no time"));
    }

    #[test]
    fn a_candidate_is_read_at_the_baselines_line() {
        let rule = TimeRule::learn("block 256: Time = 2.0 ms").unwrap();
        assert_eq!(rule.read("retry after 1 ms\nblock 1024: Time =  900 us").unwrap().ms, 0.9);
        assert!(rule.read("retry after 1 ms").is_err());
    }

    #[test]
    fn a_pattern_takes_its_unit_from_a_group_or_from_the_line() {
        let output = "a: 3 ms\nb (us): 2000\nc: 0.001";
        for (pattern, ms) in
            [(r"a: (\d+)", 3.0), (r"a: (\d+) (\w+)", 3.0), (r"b.*: (\d+)", 2.0), (r"c: (\S+)$", 1.0)]
        {
            assert_eq!(TimeRule::from_pattern(pattern).unwrap().read(output).unwrap().ms, ms, "{pattern}");
        }
        assert!(TimeRule::from_pattern(r": (\d+)").unwrap().read(output).unwrap_err().contains("3 times"));
    }
}
