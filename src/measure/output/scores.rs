//! Reading the scores from the last line that a command printed.

use serde::{Deserialize, Serialize};

use super::quantity::{Doubt, Quantity, Worth, is_time_word, may_name_time, quantities};
use super::unit::{self, Unit};
use super::{failures, just_before};
use crate::text::{count, excerpt, list, regex};

/// The name of the objective if the user gives none.
const UNNAMED: &str = "score";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Score {
    pub value: f64,
    pub unit: Unit,
    /// What the line calls it, in lower case, if that is not the objective's name.
    pub label: String,
    /// The word that stands where a unit would, if it is no known one.
    pub word: String,
}

impl Score {
    fn bare(value: f64) -> Self {
        Self { value, unit: Unit::named(""), label: String::new(), word: String::new() }
    }
}

/// A score for each of `names`: bare numbers in that order, or each as `name=number` or `name: number`.
/// A JSON list or object does too. A single score may also be the line's only number.
pub(crate) fn read_scores(stdout: &str, names: &[String]) -> Result<Vec<Score>, String> {
    let line = stdout.lines().map(str::trim).rfind(|line| !line.is_empty());
    let line = line.ok_or("it printed nothing to stdout")?;
    let fault = |what: String| format!("its last line is \"{}\", {what}", excerpt(line));
    let words =
        line.trim_matches(['[', ']', '(', ')']).split([' ', '\t', ',']).filter(|word| !word.is_empty());
    let scores: Vec<Score> = match words.map(|word| word.parse().map(Score::bare)).collect() {
        Ok(scores) => scores,
        Err(_) => labelled(line, names).map_err(fault)?,
    };
    if scores.len() != names.len() {
        let (given, wanted) = (count(scores.len(), "number"), count(names.len(), "objective"));
        return Err(fault(format!("which is {given} for {wanted}; name each with --objective")));
    }
    match scores.iter().all(|score| score.value.is_finite()) {
        true => Ok(scores),
        false => Err(fault("which is not finite".into())),
    }
}

fn labelled(line: &str, names: &[String]) -> Result<Vec<Score>, String> {
    let json = serde_json::from_str::<serde_json::Value>(line).ok();
    let all = quantities(line);
    let spreads: Vec<_> = all.iter().filter_map(|quantity| quantity.spread(line)).collect();
    let find = |name: &String| {
        let by_name = match &json {
            Some(json) => {
                let members = json.as_object()?.iter();
                let (_, value) = the_one(members.collect(), |(key, _), is_same| is_same(key), name)?;
                Some(Ok(Score::bare(value.as_f64()?)))
            }
            None => {
                let every = all.iter().chain(&spreads).collect();
                the_one(every, |quantity, is_same| is_called(line, quantity, name, is_same), name)
                    .map(|quantity| score(line, &settled(line, quantity, name), Unit::known))
            }
        };
        by_name.or_else(|| only(line, &all, name).filter(|_| names.len() == 1))
    };
    names.iter().map(find).collect::<Option<_>>().unwrap_or_else(|| {
        let bare = if names.len() == 1 { "a bare number".into() } else { count(names.len(), "bare number") };
        let named = list(names.iter().map(|name| format!("{name}=NUMBER")));
        Err(format!("and not {bare} or one {named}; --objective gives the names to look for"))
    })
}

/// The quantity, without the doubts that its `name` settles.
fn settled<'a>(line: &'a str, quantity: &Quantity<'a>, name: &str) -> Quantity<'a> {
    // `loss: 0.52 - 3.25s` is no range.
    let is_before_time = quantity.doubt == Some(Doubt::First)
        && quantity.unit.is_some()
        && regex!(r"^\s+[-–—]\s").is_match(&line[quantity.span.end..]);
    let is_alone = is_before_time && !may_name_time(name);
    let alone = is_alone.then(|| Quantity::within(line, quantity.span.clone())).flatten();
    alone.unwrap_or_else(|| {
        let mut quantity = quantity.clone();
        quantity.doubt.take_if(|doubt| *doubt == Doubt::Last);
        quantity
    })
}

/// The one item that has this name, or if none has, the one that has it in another case.
fn the_one<T>(items: Vec<T>, has: impl Fn(&T, &dyn Fn(&str) -> bool) -> bool, name: &str) -> Option<T> {
    let (exact, others): (Vec<_>, Vec<_>) = items.into_iter().partition(|item| has(item, &|own| own == name));
    let alike = others.into_iter().filter(|item| has(item, &|own| own.to_lowercase() == name.to_lowercase()));
    let found = if exact.is_empty() { alike.collect() } else { exact };
    <[T; 1]>::try_from(found).ok().map(|[item]| item)
}

fn is_called(line: &str, quantity: &Quantity<'_>, name: &str, is_same: &dyn Fn(&str) -> bool) -> bool {
    let Some(label) = line[..quantity.span.start].trim_end().strip_suffix([':', '=']) else { return false };
    let label = label.trim_end();
    let unit = regex!(r"\s*[(\[][\pL/%]+[)\]]$").find(just_before(label, label.len()));
    let label = &label[..label.len() - unit.map_or(0, |unit| unit.len())];
    let label = label.strip_suffix(['"', '\'']).unwrap_or(label);
    let parts = label.len().checked_sub(name.len()).and_then(|start| label.split_at_checked(start));
    let sets_off = |c: char| c.is_whitespace() || ",;{\"'".contains(c);
    parts.is_some_and(|(before, own)| is_same(own) && before.chars().next_back().is_none_or(sets_off))
}

/// The score of `1.5 ms` or `Loss: 1.5`. A message with a number in it is none.
fn only(line: &str, all: &[Quantity<'_>], name: &str) -> Option<Result<Score, String>> {
    let mut numbers = all.iter().filter(|quantity| !quantity.is_in_word && !quantity.is_spread);
    let quantity = numbers.next().filter(|_| numbers.next().is_none())?;
    let (before, after) = (line[..quantity.span.start].trim_end(), &line[quantity.span.end..]);
    let label = quantity.label(line).to_lowercase();
    let is_message = regex!(r"(?i)\b(?:errors?|warnings?|exception|status|code|line)\b").is_match(line)
        || failures(line).next().is_some()
        || !regex!(r"^\s*[(\[]?[\pL/%]*[)\]]?\s*(?:$|[.,;}(\[±+]|per\b)").is_match(after);
    let is_set_off = before.is_empty() || before.ends_with([':', '=']) || quantity.unit.is_some();
    if is_message || !is_set_off {
        return None;
    }
    match score(line, quantity, |word| Some(Unit::named(word))) {
        Ok(score) if label.is_empty() || name == UNNAMED || is_time_word(name) && score.unit.is_time() => {
            // `time (ms)` is called `time`, whatever the unit.
            let words = regex!(r"(?:[(\[][\pL/%]+[)\]])?\W*$").replace(before, "");
            Some(Ok(Score { label: super::last_word(&words).to_lowercase(), ..score }))
        }
        Ok(_) => None,
        Err(why) => Some(Err(why)),
    }
}

/// `as_unit` says whether a word after a space is a unit.
fn score(line: &str, quantity: &Quantity<'_>, as_unit: fn(&str) -> Option<Unit>) -> Result<Score, String> {
    let (text, rest) = (excerpt(&line[quantity.span.clone()]), &line[quantity.span.end..]);
    let fault =
        |what: &str| format!("where {text} {what}; print a plain number, with a point and no grouping");
    let value = match (quantity.doubt, quantity.worth()) {
        (Some(doubt), _) => return Err(fault(doubt.in_words())),
        (_, Worth::Sure(value, _)) => value.value,
        (_, Worth::Either { point, .. }) if !quantity.has_comma() => point.value,
        (_, Worth::Either { .. }) => {
            return Err(fault("has a comma that could be for decimals or thousands"));
        }
        (_, Worth::Malformed) => return Err(fault("is not one number")),
    };
    if regex!(r"^(?:\pL+[-+]?|[^\s\w,;|(\[/])[0-9]|^_").is_match(rest) {
        return Err(fault("is only the start of a word"));
    }
    let word = regex!(r"^\s*[(\[]?([\pL%][\pL/]*)(\s*[:=]|[0-9_])?").captures(rest);
    let word = word.filter(|found| found.get(2).is_none()).and_then(|found| found.get(1));
    let in_label =
        regex!(r"[(\[]([\pL/%]+)[)\]]\s*[:=]\s*$").captures(just_before(line, quantity.span.start));
    let in_label = in_label.and_then(|found| Some(found.get(1)?.as_str()));
    let unit = match (quantity.unit, word) {
        (Some((_, name)), _) => {
            let per = regex!(r"^/\pL+").find(rest).map_or("", |per| per.as_str());
            Some(Unit::named(&format!("{name}{per}")))
        }
        (_, Some(word)) => match unit::multiplier(word.as_str()).filter(|_| word.start() == 0) {
            Some(size) => return Ok(Score::bare(value * size)),
            None if word.start() == 0 => Some(Unit::named(word.as_str())),
            None => as_unit(word.as_str()),
        },
        _ => None,
    };
    let unit = unit.or_else(|| Unit::known(in_label?)).unwrap_or_else(|| Unit::named(""));
    let word = word.map(|word| word.as_str()).or(in_label).filter(|word| Unit::known(word).is_none());
    Ok(Score { unit, word: word.unwrap_or("").into(), ..Score::bare(value) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, names: &[String]) -> Result<Vec<f64>, String> {
        let scores = read_scores(&crate::measure::output::plain(text), names)?;
        Ok(scores.iter().map(|score| score.value).collect())
    }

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
    fn a_named_score_is_read_whatever_stands_beside_it() {
        for (line, names, values) in [
            ("mean=1.5 std=0.1", "mean,std", &[1.5, 0.1][..]),
            ("fps=60 jitter=0.3", "jitter", &[0.3]),
            ("loss: 0.52 - 3.2s", "loss", &[0.52]),
            ("loss: 0.52 - 3.25s", "loss", &[0.52]),
            ("time: 2.0 (of which copy: 0.4 ms)", "copy", &[0.4]),
        ] {
            let names: Vec<String> = names.split(',').map(Into::into).collect();
            assert_eq!(read(line, &names).as_deref(), Ok(values), "{line}");
        }
        assert_eq!(read_scores("fps=60 jitter=0.3 ms", &["fps".into()]).unwrap()[0].unit.name, "");
    }

    #[test]
    fn anything_else_is_no_score() {
        for (text, cause) in [
            (" \n", "printed nothing"),
            ("1.5\nerror in line 3", "and not a bare number or one time=NUMBER"),
            ("wall time=9 time=1", "or one time=NUMBER"),
            ("time=1,770", "decimals or thousands"),
            ("0,77", "2 numbers for 1 objective"),
            ("[]", "0 numbers for 1 objective"),
            ("nan", "not finite"),
            ("time=inf", "not finite"),
        ] {
            let invalid = read(text, &["time".into()]).unwrap_err();
            assert!(invalid.contains(cause), "{invalid}");
        }
    }
}
