//! Finding out from what a program printed whether its result was right.

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::pattern::Pattern;
use super::time::wording;
use crate::text::{excerpt, regex, tail};

/// What a run must print in order to pass.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Check {
    /// The user's own pattern.
    pass: Option<Pattern>,
    /// As many as the baseline printed.
    passes: usize,
    /// Lines that look like failures, but that the user's own pattern accepted in the baseline.
    harmless: Vec<String>,
    /// The wording of the baseline's lines about errors, such as `max error: 1e-7`.
    usual_errors: Vec<String>,
}

impl Check {
    /// Learns from the baseline's output what a pass looks like. The error is what was wrong with it.
    pub fn learn(pattern: Option<&Regex>, output: &str) -> Result<Self, String> {
        let harmless =
            if pattern.is_some() { failures(output).map(Into::into).collect() } else { Vec::new() };
        let usual_errors = about_errors(output).map(wording).collect();
        let mut check = Self { pass: pattern.cloned().map(Pattern), passes: 0, harmless, usual_errors };
        check.passes = check.count_passes(output).max(1);
        check.judge(output).map(|()| check)
    }

    /// The same for a program that prints no verdict, and so can only show that it failed.
    pub fn learn_silence(output: &str) -> Result<Self, String> {
        let usual_errors = about_errors(output).map(wording).collect();
        let check = Self { pass: None, passes: 0, harmless: Vec::new(), usual_errors };
        check.judge(output).map(|()| check)
    }

    pub fn needs_pass(&self) -> bool {
        self.passes > 0
    }

    pub fn judge(&self, output: &str) -> Result<(), String> {
        let failures = failures(output).filter(|line| !self.harmless.iter().any(|harmless| harmless == line));
        let new_errors = about_errors(output).filter(|line| !self.usual_errors.contains(&wording(line)));
        if let Some(line) = failures.chain(new_errors).next() {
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
        let usual = regex!(
            r"(?i:\b(time|s|ms|us|seconds)\W+passed\b|(?:\b([0-9]+)(?:(?:/| of | out of )[0-9]+)? +(?:tests? +|checks? +)?)?\bpassed\b|\b(?:test|result|check|verification)s?\W+(?:pass|ok|success(?:ful)?)\b)|\b(?:PASS|OK|SUCCESS)\b"
        );
        let verdicts = usual.captures_iter(output).filter(|found| found.get(1).is_none());
        // `3 passed` counts as three, and `Test 3 passed` as one.
        let is_a_label = |found: &regex::Captures<'_>| {
            output[..found.get_match().start()].trim_end_matches(' ').ends_with(char::is_alphabetic)
        };
        let weight = |found: regex::Captures<'_>| {
            found
                .get(2)
                .filter(|_| !is_a_label(&found))
                .and_then(|number| number.as_str().parse().ok())
                .unwrap_or(1)
        };
        verdicts.map(weight).fold(0, usize::saturating_add)
    }
}

/// The lines that report a failure. A count of none, as in `0 failed`, does not.
pub(super) fn failures(output: &str) -> impl Iterator<Item = &str> {
    let failure = regex!(
        r"(?i)\b(?:fail(?:s|ed|ures?)?|mismatch(?:es|ed)?|incorrect|not\s+(?:pass(?:ed)?|ok))\b|(?:^|[^\w.])[1-9][0-9]*\s+errors?\b|\berrors\s*[:=]\s*[1-9][0-9]*(?:$|[^\w.])"
    );
    let none = regex!(
        r"(?i)(?:(?:^|[,;:(]|\b(?:with|and|found))\s*0|\bno)\s+(?:(?:tests?|checks?)\s+)?(?:fail|mismatch|incorrect)\w*|(?:fail|mismatch|incorrect)\w*\s*[:=]\s*0(?:$|[^\w.])"
    );
    let is_partial = |line: &str| {
        regex!(r"(?i)\b([0-9]+)(?:/| of | out of )([0-9]+) +(?:tests|checks) +passed")
            .captures(line)
            .is_some_and(|found| found[1] != found[2])
    };
    output.lines().filter(move |line| {
        failure.is_match(line) && failure.is_match(&none.replace_all(line, " ")) || is_partial(line)
    })
}

fn about_errors(output: &str) -> impl Iterator<Item = &str> {
    output.lines().filter(|line| regex!(r"(?i)\b(?:errors?|wrong)\b").is_match(line))
}

/// How the output ends, for a message.
pub(super) fn ending(output: &str) -> String {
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
            ("max error: 0.001\nPASS", "max error: 0.001\nERROR: wrong result\nPASS"),
            ("0 errors\nPASS", "512 errors\nPASS"),
            ("PASS", "GPU 0 FAILED\nPASS"),
            ("Time passed: 2 ms\nOK", "Time passed: 1 ms"),
        ] {
            let check = Check::learn(None, baseline).unwrap();
            assert!(check.judge(candidate).is_err(), "{candidate}");
        }
        assert!(Check::learn(None, "Time passed: 2 ms").is_err());
        assert!(
            Check::learn(None, "max error: 1e-7\nBlock 256 passed")
                .unwrap()
                .judge("max error: 0.000002\nBlock 64 passed")
                .is_ok()
        );
    }

    #[test]
    fn the_users_pattern_excuses_only_what_the_baseline_printed() {
        let check = Check::learn(Some(&Regex::new("all good").unwrap()), "fail-safe on\nall good").unwrap();
        assert!(check.judge("fail-safe on\nall good").is_ok());
        assert!(check.judge("row 3 failed\nall good").is_err());
    }
}
