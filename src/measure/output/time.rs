//! Finding the time in what a program printed.

use std::collections::HashSet;

use super::number::{Mark, Value};
use super::pattern::Pattern;
use super::picked;
use super::printed::{Form, Printed, times_on};
use super::quantity::{Worth, wording};
use crate::error::{Error, Result};
use crate::text::{excerpt, regex};

/// The time of one run. It is always positive and finite.
#[derive(Clone, Debug)]
pub(crate) struct Reading {
    pub ms: f64,
    /// One step of the last printed digit.
    pub step_ms: f64,
    pub line: String,
}

/// How the time is found. What is open is settled by the first output that is read.
#[derive(Clone, Debug)]
pub(crate) struct TimeRule {
    place: Place,
    mark: Option<Mark>,
    is_sum: bool,
    /// Each time that the first run printed. A sum of fewer would look like a gain.
    first: Vec<Form>,
}

#[derive(Clone, Debug)]
enum Place {
    /// Not known until an output has been read.
    Open,
    /// Where the user's pattern has its first group.
    Pattern(Pattern),
    /// Where the baseline had it: on a line with this wording, or else after the same word.
    Like { wording: String, nth: usize, is_of_the_host: bool },
}

impl TimeRule {
    pub fn new(pattern: Option<&str>) -> Result<Self> {
        let pattern = pattern.map(|text| Pattern::new("--time-regex", text)).transpose()?;
        if pattern.as_ref().is_some_and(|pattern| pattern.0.captures_len() < 2) {
            return Err(Error::input(
                "--time-regex needs a group around the number, as in 'Kernel: ([0-9.]+) ms'",
            ));
        }
        let mark = match pattern.as_ref().and_then(|pattern| pattern.0.capture_names().nth(1)?) {
            Some("decimal_point") => Some(Mark::Point),
            Some("decimal_comma") => Some(Mark::Comma),
            _ => None,
        };
        let place = pattern.map_or(Place::Open, Place::Pattern);
        Ok(Self { place, mark, is_sum: false, first: Vec::new() })
    }

    pub fn summing(self, is_sum: bool) -> Self {
        Self { is_sum, ..self }
    }

    /// Whether it is still to be found out where the time is.
    pub fn is_open(&self) -> bool {
        matches!(self.place, Place::Open) && !self.is_sum
    }

    /// The time in `output`, and the rule by which later runs are read.
    pub fn read(&self, output: &str) -> Result<(Reading, Self), String> {
        let found = self.find(output)?;
        let wanted = match self.first.len() {
            0 if self.is_sum => found.len(),
            count => count.max(1),
        };
        match found.len() {
            0 => return Err("it did not print the line with the time".into()),
            count if count == wanted => {}
            count if self.is_sum => {
                return Err(format!("it printed {count} times, and the baseline {wanted}"));
            }
            count => return Err(format!("it printed the line with the time {count} times")),
        }

        let shown = |time: &Printed<'_>| match time.quantity.worth() {
            Worth::Sure(_, mark) if time.quantity.doubt.is_none() => mark,
            _ => None,
        };
        let mut learnt = Self { mark: self.mark.or_else(|| found.iter().find_map(shown)), ..self.clone() };
        if self.is_open() {
            let Printed { line, nth, .. } = found[0];
            learnt.place = Place::Like { wording: wording(line), nth, is_of_the_host: is_of_the_host(line) };
        }
        let mut reading = Reading { ms: 0.0, step_ms: 0.0, line: String::new() };
        let unusable = found[0].unusable();
        for (place, time) in found.into_iter().enumerate() {
            let first = self.first.get(place);
            let time = time.settled(first)?;
            let Value { value, step } = time.ms(&mut learnt.mark, first)?;
            learnt.first.extend(first.is_none().then(|| time.form(value)));
            (reading.ms, reading.step_ms) = (reading.ms + value, reading.step_ms + step);
            reading.line += &format!("{}{}", if place == 0 { "" } else { " + " }, excerpt(time.line));
        }
        if reading.ms > 0.0 && reading.ms.is_finite() { Ok((reading, learnt)) } else { Err(unusable) }
    }

    fn find<'a>(&self, output: &'a str) -> Result<Vec<Printed<'a>>, String> {
        let all = || output.lines().flat_map(times_on);
        Ok(match &self.place {
            Place::Open if self.is_sum => without_the_coarse(without_the_hosts(all().collect())),
            Place::Open => only_time(without_the_coarse(without_the_hosts(all().collect())), output)?,
            Place::Pattern(pattern) => picked::times(&pattern.0, output)?,
            Place::Like { wording: wanted, nth, is_of_the_host: was_of_the_host } => {
                let (alike, others): (Vec<_>, _) =
                    all().filter(|time| time.nth == *nth).partition(|time| wording(time.line) == *wanted);
                // The line may also name a macro whose value is a word.
                let is_labelled_alike = |time: &Printed<'_>| {
                    self.first.iter().any(|first| first.label == time.quantity.label(time.line))
                        && is_of_the_host(time.line) == *was_of_the_host
                };
                without_the_coarse(match alike.is_empty() {
                    true => others.into_iter().filter(is_labelled_alike).collect(),
                    false => alike,
                })
            }
        })
    }
}

fn is_of_the_host(line: &str) -> bool {
    regex!(r"(?i)\b(?:cpu|host)\b").is_match(line) && !regex!(r"(?i)gpu|kernel|device|cuda").is_match(line)
}

fn without_the_hosts(found: Vec<Printed<'_>>) -> Vec<Printed<'_>> {
    let mut is_hosts = false;
    let (hosts, others): (Vec<_>, Vec<_>) = found.into_iter().partition(|time| {
        is_hosts = if time.nth == 0 { is_of_the_host(time.line) } else { is_hosts };
        is_hosts
    });
    if others.is_empty() { hosts } else { others }
}

/// Leaves out the lines with only minutes or clocks, if there are others.
fn without_the_coarse(mut found: Vec<Printed<'_>>) -> Vec<Printed<'_>> {
    let fine: HashSet<_> =
        found.iter().filter(|time| !time.is_coarse()).map(|time| time.line.as_ptr()).collect();
    found.retain(|time| fine.is_empty() || fine.contains(&time.line.as_ptr()));
    found
}

/// The one time among those printed. With several it lists them, and never guesses.
fn only_time<'a>(found: Vec<Printed<'a>>, output: &str) -> Result<Vec<Printed<'a>>, String> {
    match found.len() {
        0 => {
            let near =
                output.lines().find(|line| regex!(r"(?i)\b(?:time|elapsed|took)\b.*[0-9]").is_match(line));
            let near = near.map(|line| format!("; \"{}\" is not read as one", excerpt(line.trim())));
            Err(format!("it printed no time, such as `Time = 0.00077 s`{}", near.unwrap_or_default()))
        }
        1 => Ok(found),
        count => {
            let lines = found.iter().filter(|time| time.nth == 0).take(12);
            let lines: String = lines.map(|time| format!("\n  {}", excerpt(time.line.trim()))).collect();
            Err(format!("it printed {count} times:{lines}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(output: &str) -> Result<f64, String> {
        Ok(TimeRule::new(None).unwrap().read(output)?.0.ms)
    }

    fn time_after(baseline: &str, candidate: &str) -> Result<f64, String> {
        Ok(TimeRule::new(None).unwrap().read(baseline)?.1.read(candidate)?.0.ms)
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
            "Time 1: 0.77 ms",
            "Run 1 - 0.77 ms",
            "kernel<256> on sm_90 770 us",
            "Start time: 12:30:01\ntimeout 5 min\nKernel: 0.77 ms",
            "CPU time: 90 ms\nGPU time: 0.77 ms",
            "block=256 min 770 us",
            "block 32 min 770 us",
            "N=1024 min 0.77 ms",
            "N=1024 min 0.00077 s",
            "w 64 h 32 m 770 us",
            "Kernel time 3d (ms): 0.77",
            "Kernel time 1m (ms): 0.77",
            "time (ms): 0.77 m",
            "Time (2d): 0.77 ms",
            "Time (2h): 0.77 ms",
            "Time 2d 0.77 ms",
            "k: 0.77 ms\nElapsed: 0:00:02\nTotal time: 1.5 min",
            "Time: 0.77 (variance 0.4 ms)",
            "Size: 1024 - 0.77 ms",
            "Size: 64 - 770 us",
        ] {
            assert!((time(line).unwrap() - 0.77).abs() < 1e-12, "{line}");
        }
    }

    #[test]
    fn what_may_be_part_of_a_number_is_refused_until_a_pattern_settles_it() {
        for (line, pattern, ms) in [
            ("Time: 1 100,0 us", r"Time: (.*) us", 1.1),
            ("Time: 0.123 45 s", r"Time: ([0-9. ]+)", 123.45),
            ("block 256 100 us", r"block \d+ (\d+)", 0.1),
            ("run 1:12.5 s", r"run \d+:(\S+)", 12500.0),
            ("run 1:12.5 s", r"run (\S+)", 72500.0),
            ("gemm,256,0.77 ms", r"([0-9.]+) ms", 0.77),
            ("1,900 ms", r"(?<decimal_point>\S+) ms", 1900.0),
            ("1,900 ms", r"(?<decimal_comma>\S+) ms", 1.9),
            ("Time: 1.5-2.5 ms", r"-(\S+)", 2.5),
            ("Time: 1.5 – 2.5 ms", r"Time: (\S+)", 1.5),
            ("Time: 1 to 2 ms", r"to (\d+)", 2.0),
            ("Time: 1..2 ms", r"Time: (\d+)", 1.0),
            ("min/avg/max = 1.5/2.0/2.5 ms", r"= [0-9.]+/([0-9.]+)", 2.0),
            ("block 32 min 0.9 s", r"min (\S+) s", 900.0),
            ("kernel=1 min 2 s", r"=(.*) s", 62000.0),
            ("N=4 s 850 us", r" s (\d+) us", 0.85),
            ("Total 100 min 850 us", r"min (\d+) us", 0.85),
            ("time 3 min 2", r"time (\d+) min \d", 3000.0),
            ("time 1.5 m 1024 n 1024", r"time (\S+)", 1500.0),
            ("time 1.5 min 1.2", r"time (\S+)", 1500.0),
            ("Time (mean, std): 2.0, 0.4 ms", r": ([0-9.]+)", 2.0),
            ("gemm mean, std: 2.0, 0.4 ms", r": ([0-9.]+)", 2.0),
            ("Time (ms): 2.0 (interquartile 400 us)", r": ([0-9.]+)", 2.0),
            ("Kernel: 1 - 2 ms", r"- (\d+)", 2.0),
            ("Time: 3\nms", r"Time: (\d+)", 3.0),
        ] {
            assert!(time(line).is_err(), "{line}");
            let read = TimeRule::new(Some(pattern)).unwrap().read(line).map(|(reading, _)| reading.ms);
            assert!(read.as_ref().is_ok_and(|read| (read / ms - 1.0).abs() < 1e-12), "{line}: {read:?}");
        }
        for line in [
            "Time: −1.5 ms",
            "Time: <1 ms",
            "Time: 1.5 x 10^-3 s",
            "Time: 1·5 ms",
            "Time: 1\u{fffd}100 us",
            "Time: 2.0 \u{fffd} 0.4 ms",
            "Time: 12 34 us",
            "Zeit: 1 Minuten 2 s",
            "Time: 1,23,4 ms",
            "Time: 1 мин 2 s",
            "Elapsed: 1:02",
            "Elapsed: 1m30",
            "Elapsed: 1 min 30",
            "Kernel: 1 min 2.5 ± 0.4 s",
            "Elapsed: 1 day, 0:00:02",
            "Time: 1.5ms-2.5ms",
            "Start time: 12:30:01",
        ] {
            assert!(time(line).is_err(), "{line}");
        }
    }

    #[test]
    fn a_candidates_doubtful_time_is_read_as_the_baselines_was() {
        assert_eq!(time_after("Kernel: 950 us", "Kernel: 1 100 us"), Ok(1.1));
        assert_eq!(time_after("block 256 95 us", "block 256 100 us"), Ok(0.1));
        assert_eq!(time_after("Kernel: 59.0 s", "Kernel: 1:12.5 s"), Ok(72500.0));
        assert_eq!(time_after("950,5 us", "1.100 us"), Ok(1.1));
        assert_eq!(time_after("2 ms", "1.125 ms"), Ok(1.125));
        for (baseline, candidate) in [
            ("950 us", "1.100 us"),
            ("block 256 95 us", "block 256 1 100 us"),
            ("CPU time: 9 ms\nGPU time: 20 ms", "CPU time: 9 ms"),
        ] {
            assert!(time_after(baseline, candidate).is_err(), "{candidate}");
        }
        let rule = TimeRule::new(Some(r"Zeit: (\S+)")).unwrap().read("Zeit: 59 Sek").unwrap().1;
        assert!(rule.read("Zeit: 1.1 Minuten").unwrap_err().contains("another unit"));
        assert!(rule.read("Zeit: 900 ms").unwrap_err().contains("another unit"));
    }

    #[test]
    fn a_name_or_a_field_beside_the_time_is_no_part_of_it() {
        assert_eq!(time_after("block=256 min 900 us", "block=128 min 990 us"), Ok(0.99));
        assert_eq!(time_after("Time: 2 ms\nTime: 0:00:02", "Time: 1 ms\nTime: 0:00:02"), Ok(1.0));
        let sum = TimeRule::new(None).unwrap().summing(true).read("k1: 1.5 ms\nk2: 2.5 ms\nElapsed: 0:00:02");
        assert_eq!(sum.unwrap().0.ms, 4.0);
        for (pattern, baseline, candidate, ms) in [
            (r"min (\d+) us", "N=1024 min 850 us", "N=8 min 500 us", 0.5),
            (r"([0-9.]+) ms", "Size: 1024 - 3.25 ms", "Size: 2 - 3.25 ms", 3.25),
            (r"time (\S+)", "time 0.004 rowmajor", "time 0.002 colmajor", 2.0),
            (r"([0-9.]+) us", "N=256,70.5 us", "N=256,500.0 us", 0.5),
            (r",([0-9.]+) us", "N=256,770.5 us", "N=256,500.0 us", 0.5),
            (r"([0-9.]+) us", "Time: 950.5 us", "Time: 1,500.0 us", 1.5),
        ] {
            let rule = TimeRule::new(Some(pattern)).unwrap().read(baseline).unwrap().1;
            assert_eq!(rule.read(candidate).map(|(reading, _)| reading.ms), Ok(ms), "{candidate}");
        }
        let cut = TimeRule::new(Some(r"([0-9.]+) us")).unwrap().read("N=256,770.5 us");
        assert!(cut.unwrap_err().contains("one number or two"));
    }

    #[test]
    fn a_comma_means_what_it_did_in_the_baseline() {
        assert_eq!(time("1,234.5 ms"), Ok(1234.5));
        assert_eq!(time_after("950 ms", "1,900 ms"), Ok(1900.0));
        assert_eq!(time_after("0,950 ms", "1,900 ms"), Ok(1.9));
        assert!(time("1,900 ms").unwrap_err().contains("decimals or thousands"));
    }

    #[test]
    fn a_time_must_be_positive_and_finite() {
        for number in ["0", "0.000", "-1.5", "nan", "-nan", "inf", "1e999"] {
            let error = time(&format!("Time = {number} s")).unwrap_err();
            assert!(error.contains("not a positive number"), "{number}");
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
        let baseline = "int, block 256: Time = 2.0 ms";
        assert_eq!(time_after(baseline, "retry after 1 ms\nint, block 1024: Time =  900 us"), Ok(0.9));
        assert_eq!(time_after(baseline, "retry after 1 ms\nfloat, block 64: Time = 3 ms"), Ok(3.0));
        assert!(time_after(baseline, "retry after 1 ms").is_err());
    }

    #[test]
    fn a_pattern_takes_its_unit_from_a_group_or_from_the_line() {
        let read = |pattern| TimeRule::new(Some(pattern)).unwrap().read("a: 3 ms\nb (us): 2000\nc: 0.001");
        for (pattern, ms) in
            [(r"a: (\d+)", 3.0), (r"a: (\d+) (\w+)", 3.0), (r"b.*: (\d+)", 2.0), (r"c: (\S+)$", 1.0)]
        {
            assert_eq!(read(pattern).unwrap().0.ms, ms, "{pattern}");
        }
        assert!(read(r": (\d+)").unwrap_err().contains("3 times"));
    }
}
