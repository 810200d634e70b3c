//! Finding out from what a program printed whether its result was right.

use std::collections::BTreeSet;

use regex::Regex;

use super::pattern::Pattern;
use super::quantity::wording;
use super::tally::Tally;
use crate::text::{excerpt, regex, tail};

/// What a run must print in order to pass.
#[derive(Clone, Debug)]
pub(crate) struct Check {
    /// The user's own pattern.
    pass: Option<Pattern>,
    /// As many as the baseline printed.
    passes: usize,
    /// How often the baseline said such as `0 failed`. One more is rather about an item with the number 0.
    denials: usize,
    /// The wording of those lines, which a candidate may print any number of times.
    usual_denials: BTreeSet<String>,
    /// Lines that look like failures, but that the user's own pattern accepted in the baseline.
    harmless: BTreeSet<String>,
    /// The wording of the baseline's lines about errors, such as `max error: 1e-7`.
    usual_errors: BTreeSet<String>,
}

impl Check {
    /// Learns from the baseline's output what a pass looks like. The error is what was wrong with it.
    pub fn learn(pattern: Option<&Regex>, output: &str) -> Result<Self, String> {
        let harmless =
            if pattern.is_some() { failures(output).map(Into::into).collect() } else { BTreeSet::new() };
        let mut check = Self { pass: pattern.cloned().map(Pattern), harmless, ..Self::lenient(output) };
        check.passes = check.count_passes(output).max(1);
        check.judge(output).map(|()| check)
    }

    /// The same for a program that prints no verdict, and so can only show that it failed.
    pub fn learn_silence(output: &str) -> Result<Self, String> {
        let check = Self::lenient(output);
        check.judge(output).map(|()| check)
    }

    fn lenient(output: &str) -> Self {
        Self {
            pass: None,
            passes: 0,
            denials: denials(output).count(),
            usual_denials: denials(output).map(wording).collect(),
            harmless: BTreeSet::new(),
            usual_errors: about_errors(output).map(wording).collect(),
        }
    }

    pub fn needs_pass(&self) -> bool {
        self.passes > 0
    }

    pub fn judge(&self, output: &str) -> Result<(), String> {
        let failures = failures(output).filter(|line| !self.harmless.contains(*line));
        let new_errors = about_errors(output).filter(|line| !self.usual_errors.contains(&wording(line)));
        let denials: Vec<_> = denials(output).collect();
        let has_more = denials.len() > self.denials;
        let new_denials =
            denials.into_iter().filter(|line| has_more && !self.usual_denials.contains(&wording(line)));
        if let Some(line) = failures.chain(new_errors).chain(new_denials).next() {
            return Err(format!("it printed \"{}\"", excerpt(line.trim())));
        }
        match self.count_passes(output) {
            passes if passes >= self.passes => Ok(()),
            0 => Err(format!("it printed no pass, such as \"Test passed\"; {}", ending(output))),
            passes => Err(format!("it printed {passes} of the baseline's {} passes", self.passes)),
        }
    }

    fn count_passes(&self, output: &str) -> usize {
        if let Some(Pattern(pattern)) = &self.pass {
            return pattern.find_iter(output).count();
        }
        tallies(output).map(|(_, tally)| tally.passes).fold(0, usize::saturating_add)
    }
}

fn tallies(output: &str) -> impl Iterator<Item = (&str, Tally)> {
    let earlier = std::iter::once("").chain(output.lines());
    let all = output.lines().zip(earlier).map(|(line, earlier)| (line, Tally::of(line, earlier)));
    let says_any = |it: &Tally| it.passes > 0 || it.has_failure || it.denials > 0 || it.share.is_some();
    let mut all: Vec<_> = all.filter(|(_, tally)| says_any(tally)).collect();
    // A share short of the whole is a failure, unless it is a step of `1/3`, `2/3`, `3/3`.
    let mut shares: Vec<_> =
        all.iter_mut().filter_map(|(line, tally)| Some((tally.share?, *line, tally))).collect();
    for steps in shares.chunk_by_mut(|(one, ..), (next, ..)| one.0 < one.1 && *next == (one.0 + 1, one.1)) {
        let (((first, total), first_line, _), ((last, _), last_line, _)) =
            (&steps[0], &steps[steps.len() - 1]);
        let is_progress =
            *first <= 1 && last == total && (*total > 2 || wording(first_line) == wording(last_line));
        for ((number, total), _, tally) in steps {
            tally.has_failure |= number < total && !is_progress;
        }
    }
    all.into_iter()
}

/// The lines that report a failure. A count of none, as in `0 failed`, does not.
pub(crate) fn failures(output: &str) -> impl Iterator<Item = &str> {
    tallies(output).filter(|(_, tally)| tally.has_failure).map(|(line, _)| line)
}

fn denials(output: &str) -> impl Iterator<Item = &str> {
    tallies(output).flat_map(|(line, tally)| std::iter::repeat_n(line, tally.denials))
}

fn about_errors(output: &str) -> impl Iterator<Item = &str> {
    output.lines().filter(|line| regex!(r"(?i)\b(?:errors?|wrong)\b").is_match(line))
}

/// How the output ends, for a message.
pub(crate) fn ending(output: &str) -> String {
    match tail(output, 1) {
        last if last.is_empty() => "it printed nothing".into(),
        last => format!("its output ends: \"{}\"", last.trim()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_passes_are_known() {
        for output in [
            "Test passed",
            "PASS",
            "PASSED",
            "Result = PASS",
            "OK",
            "SUCCESS",
            "3 passed, 0 failed",
            "PASS, mismatches: 0",
            "PASS 0 mismatches",
            "PASSED: 0 errors",
            "PASS with no failures",
            "Mismatches: 0 of 1024\nPASS",
            "max error: 0 PASSED",
            "max error 0 PASSED",
            "mismatches: 0 PASS",
            "PASS, failed = 0 in 3 runs",
            "Test 0 passed",
            "PASS\nmismatches: 0.00%",
            "PASS with 0.4% error",
            "activation: none PASS",
            "bias=no passed",
            "zero PASSED",
            "PASS\nResult: none failed\nOutput: no mismatch\nOutput: no incorrect values\nNO FAILURES",
            "max_errors = 10\nPASS",
            "PASSED 1/3\nPASSED 2/3\nPASSED 3/3",
            "Test 1/3 passed",
            "GPU 0 PASSED",
            "Result:\n  ok",
            "Time: 3 ms, passed",
            "Total 2 Passed 2 Failed 0",
            "# TOTAL: 2\n# PASS:  2\n# FAIL:  0\n# ERROR: 0",
            r#"{"passed": true, "failed": false}"#,
        ] {
            assert!(Check::learn(None, output).is_ok(), "{output}");
        }
        for output in [
            "",
            "Time = 1 s",
            "Test failed",
            "PASS\nFAIL",
            "Test not passed",
            "bypass",
            "pass 1 of 3",
            "2 passed, 10 failed",
            "2 passed, 1,000 failed",
            "2 passed 1 failed 0 flaky",
            "no tests passed",
            "PASS\nmismatches: 0.75%",
            "PASS\nMismatch: 0.4%",
            "PASS\n0.4% of values incorrect",
            "PASS\nzero FAILED",
            "PASS\ninit: zero failed",
            "NONE PASSED",
            "Result: none passed",
            "PASS=0",
            "PASS=0 in 3 ms",
            "SUCCESS: 0",
            "PASSED 1/3\nPASSED 2/3",
            "PASSED 1/3\nPASSED 3/3",
            "Passed: 2/3\nPassed: 3/3",
            "a: passed 1/2\nb: passed 2/2",
            "Test passed: 0",
            "0/2 OK",
            "not all tests passed",
            "passed 2 of 3",
            "Passed: 2/3",
            "3 seconds passed",
            "PASS\nnum_failed=2",
            "PASS\nerror count: 2",
            "PASS\nFAILED: 0 != 5",
            "PASS\n2 failed: 0, 1",
            r#"{"passed": false}"#,
        ] {
            assert!(Check::learn(None, output).is_err(), "{output}");
        }
    }

    #[test]
    fn a_candidate_needs_as_many_passes_as_the_baseline() {
        let check = Check::learn(None, "PASS\nPASS").unwrap();
        assert_eq!(check.judge("PASS").unwrap_err(), "it printed 1 of the baseline's 2 passes");
    }

    #[test]
    fn a_pass_among_signs_of_failure_is_no_pass() {
        for (baseline, candidate) in [
            ("3/3 tests passed", "0/3 tests passed"),
            ("3 passed", "2 passed"),
            ("Passed: 3", "Passed: 2"),
            ("2/2 OK", "1/2 OK"),
            ("PASS=1", "PASS=0"),
            ("passes: 4, failures: 0", "passes: 3, failures: 0"),
            ("[  PASSED  ] 3 tests.", "[  PASSED  ] 2 tests."),
            ("wrong: 0\nPASS", "wrong: 3\nPASS"),
            ("PASS", "Test failed: 0\nPASS"),
            ("max error: 0.001\nPASS", "max error: 0.001\nERROR: wrong result\nPASS"),
            ("0 errors\nPASS", "512 errors\nPASS"),
            ("PASS", "GPU 0 FAILED\nPASS"),
            ("Time passed: 2 ms\nOK", "Time passed: 1 ms"),
        ] {
            let check = Check::learn(None, baseline).unwrap();
            assert!(check.judge(candidate).is_err(), "{candidate}");
        }
        assert!(Check::learn(None, "Time passed: 2 ms").is_err());
        let check = Check::learn(None, "max error: 1e-7\nBlock 256 passed").unwrap();
        assert!(check.judge("max error: 0.000002\nBlock 64 passed").is_ok());
    }

    #[test]
    fn a_number_beside_a_pass_need_not_be_a_count() {
        for form in
            ["N=# PASSED", "size: # PASSED", "PASS #", "Test passed: #", "0.# PASSED", "PASSED # runs"]
        {
            let check = Check::learn(None, &form.replace('#', "256")).unwrap();
            assert_eq!(check.judge(&form.replace('#', "64")), Ok(()), "{form}");
        }
    }

    #[test]
    fn a_candidate_may_do_its_work_in_other_steps() {
        for (baseline, candidate) in [
            ("stream 0: 0 mismatches", "stream 0: 0 mismatches\nstream 1: 0 mismatches"),
            ("stream 0: 0 failed", "stream 0: 0 failed\nstream 1: 0 failed"),
            ("passes: 4, errors: 0", "passes: 3, errors: 0"),
        ] {
            let check = Check::learn(None, &format!("{baseline}\nPASS")).unwrap();
            assert_eq!(check.judge(&format!("{candidate}\nPASS")), Ok(()), "{candidate}");
        }
    }

    #[test]
    fn the_users_pattern_excuses_only_what_the_baseline_printed() {
        let check = Check::learn(Some(&Regex::new("all good").unwrap()), "fail-safe on\nall good").unwrap();
        assert!(check.judge("fail-safe on\nall good").is_ok());
        assert!(check.judge("row 3 failed\nall good").is_err());
    }
}
