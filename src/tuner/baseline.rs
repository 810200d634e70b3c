//! The program as written: building it, running it, and saying why that failed.

use std::sync::Arc;

use super::session::Session;
use super::workloads::{self, Workload};
use crate::compile::Build;
use crate::error::{Error, Result};
use crate::measure::{Rules, Sample};
use crate::search::Invalid;
use crate::text::{excerpt, significant};

pub(super) struct Baseline {
    pub build: Arc<Build>,
    /// Its first run, if it is timed with one workload.
    pub first_run: Option<Sample>,
    /// How every later run is read.
    pub rules: Rules,
    /// What it would fail by, if timing in place did not excuse it a time and a verdict.
    pub lacks: Vec<Invalid>,
    /// Empty, unless there are several.
    pub workloads: Vec<Workload>,
}

impl Baseline {
    fn unrun(build: Arc<Build>, rules: Rules) -> Self {
        Self { build, first_run: None, rules, lacks: Vec::new(), workloads: Vec::new() }
    }

    /// The same program, with the total of its kernels in place of its own timer.
    pub fn timed_by_kernels(&self) -> Self {
        Self::unrun(Arc::clone(&self.build), self.rules.without_timer())
    }
}

pub(super) fn failed_again(invalid: &Invalid) -> Error {
    Error::input("the baseline passed once, but not when it was run again")
        .note(invalid.parts().1)
        .note("a program must pass every time in order to be tuned")
}

impl Session<'_> {
    /// Builds the program as written, beside the work of `meanwhile`, and runs it once if it is to be timed.
    pub fn baseline(&self, meanwhile: impl FnOnce() + Send) -> Result<Baseline> {
        let cancel = &self.settings.cancel;
        let build = || self.builder.build(self.input.defaults(), self.product(), cancel);
        let build =
            Arc::new(rayon::join(build, meanwhile).0?.map_err(|invalid| self.baseline_error(&invalid))?);
        self.input.job().map_or(Ok(()), |kernel| kernel.check_obeyed(&self.builder, cancel))?;
        if !self.is_timed() {
            if build.figures.code_bytes == 0 {
                return Err(Error::input("the program has no device code, so the compiler has no figures to improve")
                    .note("a kernel template has to be instantiated; to time the program instead, use --objective time"));
            }
            self.note(format!("Baseline: {}", build.figures));
            return Ok(Baseline::unrun(build, self.rules.clone()));
        }
        self.warn_of_outside_load()?;
        if self.input.job().is_some() {
            return Ok(Baseline::unrun(build, self.rules.without_timer()));
        }
        if self.settings.workloads.len() > 1 {
            let measure =
                |arguments: &Vec<String>| self.on_gpu(0, cancel, || self.workload(&build, arguments));
            let workloads: Vec<Workload> =
                self.settings.workloads.iter().map(measure).collect::<Result<_>>()?;
            let rules = workloads[0].first_run.rules.clone();
            return Ok(Baseline { build, first_run: None, rules, lacks: Vec::new(), workloads });
        }
        let (mut rules, mut lacks) = (self.rules.clone(), Vec::new());
        let sample = loop {
            let failure = match self
                .on_gpu(0, cancel, || self.run(&build, self.settings.first_workload(), &rules, cancel))?
            {
                Ok(sample) => break sample,
                Err(failure) => failure,
            };
            match (rules.excusing(&failure).filter(|_| self.may_time_in_place()), lacks.last()) {
                (Some(looser), _) => rules = looser,
                (None, Some(untimed @ Invalid::NoScore(_))) => {
                    return Err(self.baseline_error(untimed).note(failure.parts().1));
                }
                (None, _) => return Err(self.baseline_error(&failure)),
            }
            lacks.push(failure);
        };
        let source = match lacks.last() {
            Some(Invalid::NoScore(why)) => format!("the total of its kernels, since {why}"),
            _ => format!("read from \"{}\"", excerpt(sample.line.trim())),
        };
        self.note(format!("Baseline: {} ms, {source}", significant(sample.ms)));
        if self.settings.check && !sample.rules.has_verdict() {
            self.note(
                "It prints no verdict that is known here; if it checks its result, say how with --pass-regex",
            );
        }
        self.warn_of_doubtful_time(&sample);
        Ok(Baseline {
            build,
            rules: sample.rules.clone(),
            first_run: Some(sample),
            lacks,
            workloads: Vec::new(),
        })
    }

    fn workload(&self, build: &Build, arguments: &[String]) -> Result<Workload> {
        let (name, cancel) = (workloads::name(arguments), &self.settings.cancel);
        let first_run = self.run(build, arguments, &self.rules, cancel)?;
        let first_run = first_run.map_err(|invalid| self.baseline_error(&invalid.at(&name)))?;
        let mut times_ms = vec![first_run.ms];
        while times_ms.len() < workloads::RUNS {
            let again = self.run(build, arguments, &first_run.rules, cancel)?;
            times_ms.push(again.map_err(|invalid| failed_again(&invalid.at(&name)))?.ms);
        }
        let line = excerpt(first_run.line.trim());
        self.note(format!("Baseline {name}: {} ms, read from \"{line}\"", significant(first_run.ms)));
        self.warn_of_doubtful_time(&first_run);
        Ok(Workload { arguments: arguments.into(), first_run, times_ms })
    }

    fn warn_of_doubtful_time(&self, sample: &Sample) {
        if self.settings.sums_times
            && sample.line.contains(" + ")
            && sample.line.to_lowercase().contains("total")
        {
            self.warn("one of the times that are added up looks like a total of others; pick those that count with --time-regex");
        }
        if sample.step_ms > sample.ms / 100.0 {
            let share = 100.0 * sample.step_ms / sample.ms;
            self.warn(format!("the time is printed in steps of {share:.0}% of itself, which hides smaller gains; print more digits"));
        }
    }

    pub fn baseline_error(&self, invalid: &Invalid) -> Error {
        let detail = invalid.parts().1;
        let (headline, advice) = match invalid {
            Invalid::Build(_) if detail.contains("undefined reference to `main'") => (
                "does not build",
                "a kernel with no main can be timed with a job file, or tuned by the compiler's figures with --objective spills",
            ),
            Invalid::Build(_) if detail.contains(".target") => {
                ("does not build", "choose an architecture that the PTX allows with --arch")
            }
            Invalid::Build(_) => (
                "does not build",
                "it is the program as written; give it what it needs with -I, -D and --nvcc-options",
            ),
            Invalid::BuildTimeout(_) => ("took too long to build", "allow longer with --compile-timeout"),
            Invalid::Timeout(_) => {
                ("ran too long", "allow longer with --run-timeout, or give it less work with --exec-args")
            }
            Invalid::WrongResult(_) => (
                "ran but did not pass its check",
                "if it reports success in other words, use --pass-regex; if it has no check, --compare-file or --no-check",
            ),
            Invalid::NoScore(_) => (
                "ran, but its time could not be read",
                "say which number it is with --time-regex, as in --time-regex 'Kernel: ([0-9.]+) ms', or add several up with --sum-times",
            ),
            _ => ("failed when it was run", "if it needs arguments, give them with --exec-args"),
        };
        let error = Error::input(format!("the baseline {headline}")).note(detail);
        if detail.contains("did not write the file") {
            return error.note(
                "--compare-file needs the path at which the program writes it, from the current folder",
            );
        }
        let release = self.builder.toolkit().version();
        match (invalid, &self.survey.gpu, self.survey.driver) {
            (Invalid::Crash(_) | Invalid::WrongResult(_), Err(why), _) => error.note(advice).note(format!("no GPU was found ({why}); if it needs one, use --objective spills")),
            (Invalid::Crash(_) | Invalid::WrongResult(_), _, Some(driver)) if driver.major() < release.major() => {
                error.note(format!("it was built with CUDA {release}, and the driver supports only CUDA {driver}; use an older nvcc"))
            }
            _ => error.note(advice),
        }
    }
}
