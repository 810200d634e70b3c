//! Finding out from what a program printed whether its result was right.

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::text::{excerpt, regex, tail};

/// What a run must print in order to pass.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Check {
    #[serde(with = "super::program::as_text")]
    pass: Regex,
    /// As many as the baseline printed.
    passes: usize,
    /// Lines that look like failures, but that the user's own pattern accepted in the baseline.
    harmless: Vec<String>,
}

impl Check {
    /// Learns from the baseline's output what a pass looks like. The error is what was wrong with it.
    pub fn learn(pattern: Option<&Regex>, output: &str) -> Result<Self, String> {
        let usual = regex!(
            r"(?i:\bpassed\b|\b(?:test|result|check|verification)s?\W+(?:pass|ok|success(?:ful)?)\b)|\b(?:PASS|OK|SUCCESS)\b"
        );
        let pass = pattern.unwrap_or(usual).clone();
        let harmless =
            if pattern.is_some() { failures(output).map(Into::into).collect() } else { Vec::new() };
        let check = Self { passes: pass.find_iter(output).count().max(1), pass, harmless };
        check.judge(output).map(|()| check)
    }

    pub fn judge(&self, output: &str) -> Result<(), String> {
        if let Some(line) =
            failures(output).find(|line| !self.harmless.iter().any(|harmless| harmless == line))
        {
            return Err(format!("it printed \"{}\"", excerpt(line.trim())));
        }
        match self.pass.find_iter(output).count() {
            passes if passes >= self.passes => Ok(()),
            0 => Err(format!("it printed no pass, such as \"Test passed\"; {}", ending(output))),
            passes => Err(format!("it printed {passes} of the baseline's {} passes", self.passes)),
        }
    }
}

/// The lines that report a failure. A count of none, as in `0 failed`, does not.
pub(super) fn failures(output: &str) -> impl Iterator<Item = &str> {
    let failure =
        regex!(r"(?i)\b(?:fail(?:s|ed|ures?)?|mismatch(?:es|ed)?|incorrect|not\s+(?:pass(?:ed)?|ok))\b");
    let none = regex!(
        r"(?i)(?:^|[^\w.])(?:0|no)\s+(?:(?:tests?|checks?)\s+)?(?:fail|mismatch|incorrect)\w*|(?:fail|mismatch|incorrect)\w*\s*[:=]\s*0(?:$|[^\w.])"
    );
    output.lines().filter(|line| failure.is_match(line) && failure.is_match(&none.replace_all(line, " ")))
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
    fn the_users_pattern_excuses_only_what_the_baseline_printed() {
        let check = Check::learn(Some(&Regex::new("all good").unwrap()), "fail-safe on\nall good").unwrap();
        assert!(check.judge("fail-safe on\nall good").is_ok());
        assert!(check.judge("row 3 failed\nall good").is_err());
    }
}
