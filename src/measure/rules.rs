//! Judging a run of a whole program: checking it, and reading the time that it prints.

use std::path::PathBuf;

use super::output::{Check, Pattern, Reading, TimeRule, ending, failures, plain};
use super::output_file::{Mark, OutputFile};
use crate::error::{Error, Result};
use crate::search::Invalid;

use crate::sys::process::{End, Output};

/// How a program's output is read. What the user left open is learnt from the first run.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    /// None for a program that is timed by the total of its kernels.
    time: Option<TimeRule>,
    checking: Checking,
    files: Vec<OutputFile>,
}

#[derive(Clone, Debug)]
enum Checking {
    Off,
    Usual,
    /// No pass is expected.
    Silent,
    Pattern(Pattern),
    Learnt(Check),
}

/// A run that passed.
#[derive(Clone, Debug)]
pub(crate) struct Sample {
    pub ms: f64,
    /// One step of the last digit that was printed.
    pub step_ms: f64,
    /// The line that held the time.
    pub line: String,
    /// The rules with nothing left open, by which later runs are read.
    pub rules: Rules,
}

impl Rules {
    pub fn new(time_regex: Option<&str>, pass_regex: Option<&str>, check: bool) -> Result<Self> {
        let checking = match pass_regex {
            _ if !check => Checking::Off,
            Some(pattern) => Checking::Pattern(Pattern::new("--pass-regex", pattern)?),
            None => Checking::Usual,
        };
        if matches!(&checking, Checking::Pattern(pattern) if pattern.0.is_match("")) {
            return Err(Error::input("--pass-regex matches empty output, so it would pass anything")
                .note("to tune with no check, use --no-check"));
        }
        Ok(Self { time: Some(TimeRule::new(time_regex)?), checking, files: Vec::new() })
    }

    /// Whether several times are added up.
    pub fn summing(self, sums: bool) -> Self {
        Self { time: self.time.map(|time| time.summing(sums)), ..self }
    }

    /// Also demands that each of these files is written as the first run wrote it.
    pub fn comparing(self, files: &[PathBuf]) -> Self {
        Self { files: files.iter().map(|path| OutputFile::new(path)).collect(), ..self }
    }

    /// To be called before a run, and held until it has been judged.
    pub fn mark_files(&self) -> Vec<Mark> {
        self.files.iter().filter_map(OutputFile::mark).collect()
    }

    /// These rules without the demand that `failure` broke, unless the user made it.
    pub fn excusing(&self, failure: &Invalid) -> Option<Self> {
        match (failure, &self.checking) {
            (Invalid::WrongResult(_), Checking::Usual) => {
                Some(Self { checking: Checking::Silent, ..self.clone() })
            }
            (Invalid::NoScore(_), _) if self.time.as_ref()?.is_open() => Some(self.without_timer()),
            _ => None,
        }
    }

    /// These rules with no check, if they only looked for failures in a program that prints no verdict.
    pub fn without_silent_check(&self) -> Option<Self> {
        matches!(self.checking, Checking::Silent).then(|| Self { checking: Checking::Off, ..self.clone() })
    }

    pub fn without_timer(&self) -> Self {
        Self { time: None, ..self.clone() }
    }

    pub fn has_timer(&self) -> bool {
        self.time.is_some()
    }

    /// Whether a run that passes these learnt rules has vouched for its result.
    pub fn has_verdict(&self) -> bool {
        !self.files.is_empty() || matches!(&self.checking, Checking::Learnt(check) if check.needs_pass())
    }

    /// Reads a finished run. `kernels_ms` is the total time of its kernels, if that was measured.
    pub fn judge(&self, output: &Output, kernels_ms: Option<f64>) -> Result<Sample, Invalid> {
        let text = plain(&output.text());
        match output.end {
            End::Exited(0) => self.read(&text, kernels_ms),
            End::TimedOut(_) => Err(Invalid::Timeout(format!("it {}", output.end))),
            End::Exited(_) if failures(&plain(&output.stdout)).next().is_some() => {
                Err(Invalid::WrongResult(format!("it {}; {}", output.end, ending(&text))))
            }
            _ => Err(Invalid::Crash(format!("it {}; {}", output.end, ending(&text)))),
        }
    }

    fn read(&self, output: &str, kernels_ms: Option<f64>) -> Result<Sample, Invalid> {
        let checking = match &self.checking {
            Checking::Off => Ok(Checking::Off),
            Checking::Usual if !self.files.is_empty() => {
                Check::learn(None, output).or_else(|_| Check::learn_silence(output)).map(Checking::Learnt)
            }
            Checking::Usual => Check::learn(None, output).map(Checking::Learnt),
            Checking::Silent => Check::learn_silence(output).map(Checking::Learnt),
            Checking::Pattern(pattern) => Check::learn(Some(&pattern.0), output).map(Checking::Learnt),
            Checking::Learnt(check) => check.judge(output).map(|()| self.checking.clone()),
        };
        let checking = checking.map_err(Invalid::WrongResult)?;
        let files: Result<_, _> = self.files.iter().map(OutputFile::judge).collect();
        let files = files.map_err(Invalid::WrongResult)?;
        let (Reading { ms, step_ms, line }, time) = match (kernels_ms, &self.time) {
            (Some(ms), time) if ms > 0.0 => (Reading { ms, step_ms: 0.0, line: String::new() }, time.clone()),
            (None, Some(time)) => {
                let (reading, learnt) = time.read(output).map_err(Invalid::NoScore)?;
                (reading, Some(learnt))
            }
            _ => return Err(Invalid::NoScore("it launched no kernel".into())),
        };
        Ok(Sample { ms, step_ms, line, rules: Self { time, checking, files } })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::process::{self, Limits};

    fn run(script: &str, rules: Rules) -> Result<Sample, Invalid> {
        let mut command = std::process::Command::new("sh");
        rules.judge(&process::run(command.args(["-c", script]), &Limits::brief()).unwrap(), None)
    }

    #[test]
    fn each_way_to_fail_has_its_reason() {
        let passing = r"printf '\033[32mTest passed\033[0m\r\n'; echo Time = 2 ms >&2";
        let learnt = run(passing, Rules::new(None, None, true).unwrap()).unwrap();
        assert_eq!(learnt.ms, 2.0);
        let failure = |script| run(script, learnt.rules.clone()).unwrap_err();
        assert!(matches!(failure("echo Time = 1 ms; echo Test failed"), Invalid::WrongResult(_)));
        assert!(matches!(failure("echo Time = 1 ms"), Invalid::WrongResult(_)));
        assert!(matches!(failure("echo Test passed"), Invalid::NoScore(_)));
        assert!(matches!(failure("echo Time = 1 ms; echo Test passed; exit 3"), Invalid::Crash(_)));
    }

    fn judge(rules: &Rules, stdout: String) -> Result<Sample, Invalid> {
        rules.judge(&Output { end: End::Exited(0), stdout, stderr: String::new() }, None)
    }

    proptest::proptest! {
        #[test]
        fn any_output_gives_a_positive_time_or_a_reason(
            texts in proptest::array::uniform2(r"(Time|PASS|passed|0 errors|3/4 tests |[0-9]{1,22}|e-?400|[.,:=(\[+ \r\n-]|ms|µs| s|nan|é|\x1b\[1m|CPU){0,14}"),
            pattern in proptest::option::of(r"\((\.\*|\\S\+|\[0-9\.\]\*|\(\?s\)\.\{1,9\})\)(\(\.\?\))?"),
            is_sum: bool,
        ) {
            let mut rules = Rules::new(pattern.as_deref(), None, true).unwrap().summing(is_sum);
            for text in texts {
                if let Ok(sample) = judge(&rules, format!("{text}\nOK")) {
                    proptest::prop_assert!(sample.ms > 0.0 && sample.ms.is_finite());
                    proptest::prop_assert_eq!(judge(&sample.rules, format!("{text}\nOK")).map(|again| again.ms), Ok(sample.ms));
                    rules = sample.rules;
                }
            }
        }

        #[test]
        fn a_time_is_read_in_every_form(
            value in 0.001..999.0_f64,
            (unit, unit_ms) in proptest::sample::select(vec![
                ("s", 1e3), ("sec", 1e3), ("secs", 1e3), ("seconds", 1e3), ("ms", 1.0), ("msec", 1.0), ("msecs", 1.0),
                ("us", 1e-3), ("usec", 1e-3), ("ns", 1e-6),
            ]),
            form in proptest::sample::select(vec![
                "Time = # @", "Average kernel execution time #(@)", "took #@", "time (@): #", "n = 1024: # (@), 12.5 GB/s",
                "\x1b[1;32mKernel\x1b[0m \x1b[1m#\x1b[0m @", "CPU time: 9 s\nGPU time: # [@]",
            ]),
            spelling in 0..3_usize,
            end in "\r?\n",
        ) {
            let number = [format!("{value:.6}"), format!("{value:.6}").replace('.', ","), format!("{value:.6e}")];
            let line = form.replace('#', &number[spelling]).replace('@', unit);
            let sample = judge(&Rules::new(None, None, true).unwrap(), format!("{line}{end}Result = PASS{end}")).unwrap();
            proptest::prop_assert!((sample.ms / (value * unit_ms) - 1.0).abs() < 1e-3, "{line}: {}", sample.ms);
        }
    }
}
