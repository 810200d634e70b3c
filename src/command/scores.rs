//! Reading the scores from the last line that a command printed.

use crate::search::Invalid;
use crate::text::{count, excerpt, list, regex};

/// A score for each of `names`: bare numbers in that order, or each as `name=number` or `name: number`.
/// A JSON list or object does too.
pub(super) fn read(stdout: &str, names: &[String]) -> Result<Vec<f64>, Invalid> {
    let line = stdout.split(['\n', '\r']).map(str::trim).rfind(|line| !line.is_empty());
    let line = line.ok_or_else(|| Invalid::NoScore("it printed nothing to stdout".into()))?;
    let fault = |what: String| Invalid::NoScore(format!("its last line is \"{}\", {what}", excerpt(line)));
    let words =
        line.trim_matches(['[', ']', '(', ')']).split([' ', '\t', ',']).filter(|word| !word.is_empty());
    let scores: Vec<f64> = match words.map(str::parse).collect() {
        Ok(scores) => scores,
        Err(_) => names.iter().map(|name| named(line, name)).collect::<Option<_>>().ok_or_else(|| {
            let bare =
                if names.len() == 1 { "a bare number".into() } else { count(names.len(), "bare number") };
            fault(format!(
                "and not {bare} or one {}",
                list(names.iter().map(|name| format!("{name}=NUMBER")))
            ))
        })?,
    };
    if scores.len() != names.len() {
        let (given, wanted) = (count(scores.len(), "number"), count(names.len(), "objective"));
        return Err(fault(format!("which is {given} for {wanted}; name each with --objective")));
    }
    match scores.iter().all(|score| score.is_finite()) {
        true => Ok(scores),
        false => Err(fault("which is not finite".into())),
    }
}

fn named(line: &str, name: &str) -> Option<f64> {
    if let Ok(object) = serde_json::from_str::<serde_json::Value>(line) {
        return object[name].as_f64();
    }
    let starts_word = |start: usize| {
        line[..start]
            .chars()
            .next_back()
            .is_none_or(|before| before.is_whitespace() || ",;{\"'".contains(before))
    };
    // A comma and then a digit may be a decimal comma, so that is no end of a number.
    let value = regex!(r#"^["']?\s*[=:]\s*([-+.\w]+)(?:$|[\s;}]|,\D|,$)"#);
    let mut numbers = line
        .match_indices(name)
        .filter(|(start, _)| starts_word(*start))
        .filter_map(|(start, _)| value.captures(&line[start + name.len()..]));
    numbers.next()?[1].parse().ok().filter(|_| numbers.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_are_read_in_order_or_by_name() {
        let names = ["time".into(), "size".into()];
        for text in [
            "log 7\n1.5 -2e3\n\n",
            "50%\r1.5,-2000\r\n",
            "[1.5, -2000]",
            "(1.5, -2000.0)",
            r#"{"size": -2e3, "build": {"time": 9}, "time": 1.5}"#,
            "done: time=1.5 s, size: -2000",
        ] {
            assert_eq!(read(text, &names), Ok(vec![1.5, -2000.0]), "{text}");
        }
    }

    #[test]
    fn anything_else_is_no_score() {
        for (text, cause) in [
            (" \n", "printed nothing"),
            ("1.5\nerror in line 3", "and not a bare number or one time=NUMBER"),
            ("wall time=9 time=1", "or one time=NUMBER"),
            ("time=0,77", "and not a bare number"),
            ("0,77", "2 numbers for 1 objective"),
            ("[]", "0 numbers for 1 objective"),
            ("nan", "not finite"),
            ("time=inf", "not finite"),
        ] {
            let invalid = read(text, &["time".into()]).unwrap_err().to_string();
            assert!(invalid.contains(cause), "{invalid}");
        }
    }
}
