//! What one line says of passes and failures, with the counts that it gives.

use std::ops::Range;

use super::just_before;
use crate::text::{composed_regex, regex};

const COUNT: &str = r"[0-9]+(?:[,'_][0-9]{3})*";
const OUT_OF: &str = r"\s*/\s*|\s+(?:out\s+)?of\s+";
/// What may be counted.
const THINGS: &str =
    r"(?:test\s?cases?|tests?|checks?|cases?|assertions?|suites?|elements?|values?|results?|items?)";

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub passes: usize,
    pub has_failure: bool,
    /// How often it says that there was no failure, as `0 failed` does.
    pub denials: usize,
    /// The two numbers of `2/3 passed`. Only the lines around it tell a failure from progress.
    pub share: Option<(usize, usize)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Pass,
    Failure,
    /// A failure only with a count, since `error` alone is often a measure.
    Error,
    /// Such as `skipped`, which matters only for the number that it takes.
    Other,
}

struct Word<'a> {
    kind: Kind,
    text: &'a str,
    span: Range<usize>,
    count: Option<Count>,
}

#[derive(Clone, Copy)]
struct Count {
    number: usize,
    /// The total of `2/3`, or the 100 of a percentage.
    of: Option<usize>,
    /// Where its number starts.
    at: usize,
    /// Whether it counts for certain. `Test 3 passed` and `PASS 256` count only among other counts.
    is_certain: bool,
}

impl Tally {
    /// `earlier` is the line before, which may end with the `Result:` of this one's `ok`.
    pub fn of(line: &str, earlier: &str) -> Self {
        let words = counted_words(line);
        let is_list = words.iter().filter(|word| word.count.is_some()).count() > 1;
        // `passes: 4` counts tests beside `failures: 0`, and may be a sort's beside `errors: 0`.
        let counts_failed =
            words.iter().any(|word| word.count.is_some() && word.text.to_lowercase().starts_with("fail"));
        let (mut tally, mut has_no_pass) = (Self::default(), false);
        for word in &words {
            let (before, after) = (just_before(line, word.span.start), &line[word.span.end..]);
            let count = word.count.filter(|count| count.is_certain || is_list);
            let is_denied = is_denied(word, before, after);
            let is_false = regex!(r#"(?i)^["']?\s*[:=?]\s*["']?(?:false|no|none)["']?\s*(?:$|[,;.|)}])"#)
                .is_match(after);
            match word.kind {
                Kind::Pass if is_negated(before) || is_false => tally.has_failure = true,
                Kind::Pass if is_denied => has_no_pass = true,
                Kind::Pass => {
                    let is_pass = is_pass(word.text, before, after, earlier);
                    let count = count.filter(|_| is_pass || is_list && counts_failed);
                    if let Some(Count { number, of: Some(all), .. }) = count {
                        // A second share on the line must not hide the first.
                        let earlier = tally.share.replace((number, all));
                        tally.has_failure |= earlier.is_some_and(|(number, all)| number < all);
                    }
                    match count {
                        Some(Count { number, of: Some(all), .. }) if number < all => {}
                        Some(Count { number: 0, .. }) => has_no_pass = true,
                        Some(Count { number, .. }) => tally.passes = tally.passes.saturating_add(number),
                        None if is_pass => {
                            // `1/2 OK` may only show progress, but must not weigh as `2/2 OK` does.
                            let share = word.count.filter(|count| count.of.is_some());
                            tally.passes = tally.passes.saturating_add(share.map_or(1, |count| count.number));
                        }
                        None => {}
                    }
                }
                Kind::Failure if is_denied || is_false || count.is_some_and(|count| count.number == 0) => {
                    // `0 mismatches` cannot be about an item with the number 0.
                    tally.denials += usize::from(!word.text.to_lowercase().ends_with("es"));
                }
                Kind::Failure => {
                    tally.has_failure |= !(word.text == "failures" && before.ends_with("expected "))
                }
                Kind::Error => tally.has_failure |= count.is_some_and(|count| count.number > 0),
                Kind::Other => {}
            }
        }
        // `ok. 0 passed` vouches for nothing.
        if has_no_pass {
            tally.passes = 0;
        }
        tally.has_failure |= line.starts_with("Ran 0 tests");
        tally
    }
}

/// As in `no tests passed`, and not where a test or a setting is called `zero` or `none`.
fn is_denied(word: &Word<'_>, before: &str, after: &str) -> bool {
    let pattern = composed_regex!(format!(
        r"(?i)\b(no|none|zero|without|nothing)\s+(?:(?:any|of\s+the)\s+)?({THINGS}\s+)?$"
    ));
    let Some(found) = pattern.captures(before) else { return false };
    let (denial, lead) = (&found[1], before[..found.get_match().start()].trim_end());
    let is_upper = |text: &str| !text.contains(char::is_lowercase);
    let has_noun = found.get(2).is_some()
        || word.text.to_lowercase().ends_with("es")
        || regex!(r"(?i)^(?:no|without)$").is_match(denial)
            && regex!(r"(?i)^(?:failure|mismatch)$").is_match(word.text)
        || !is_upper(word.text) && composed_regex!(format!(r"^ {THINGS}\b")).is_match(after);
    let is_summary = regex!(r"(?i)\b(?:results?|summary|status|tests|checks)\s*:$").is_match(lead);
    let is_setting = lead.ends_with([':', '=']) && !is_summary;
    // In doubt, `NONE PASSED` is no pass, and `ZERO FAILED` a failure.
    let is_verdict = is_upper(word.text) && !(word.kind == Kind::Pass && (is_upper(denial) || is_summary));
    has_noun || !is_setting && !is_verdict
}

fn is_negated(before: &str) -> bool {
    composed_regex!(format!(r"(?i)(?:\bnot|n['’]t|\bnever)\s+(?:all\s+)?(?:{THINGS}\s+)?$")).is_match(before)
}

/// Whether a word for a pass is one here, and not as in `pass 1 of 3` or `Time passed: 2 ms`.
fn is_pass(word: &str, before: &str, after: &str, earlier: &str) -> bool {
    if word.eq_ignore_ascii_case("passed") {
        let is_of_time = regex!(r"(?i)\btime[ _]+$").is_match(before)
            || word == "passed"
                && regex!(r"(?i)\b(?:[mun]?s|seconds|secs?)(?: ha(?:ve|s))? +$").is_match(before)
            || regex!(r"(?i)^ time\s*[:=]").is_match(after) && before.trim().is_empty() && word != "PASSED";
        return !is_of_time;
    }
    let before = if before.contains(char::is_alphanumeric) { before } else { earlier };
    let is_result = || regex!(r"(?i)\b(?:test|result|check|verification)s?\W*$").is_match(before);
    ["PASS", "OK", "SUCCESS"].contains(&word)
        || regex!(r"(?i)^(?:pass|ok|success|successful)$").is_match(word) && is_result()
}

/// The words of a verdict, each with its count. No number counts for two, so the `0` of `Passed: 0 Failed: 2`
/// is not read as `0 Failed`.
fn counted_words<'a>(line: &'a str) -> Vec<Word<'a>> {
    let pattern = regex!(
        r"(?ix-u)(?:\b|_)(?: (pass(?:ed|es|ing)?|ok|success(?:ful|es)?|succeeded)
        | (fail(?:s|ed|ing|ures?)?|mismatch(?:es|ed)?|incorrect|unsuccessful) | (errors?|wrong)
        | (total|skip(?:ped)?|ignored|x(?:fail|pass)(?:ed)?|warnings?) )\b"
    );
    let kinds = [Kind::Pass, Kind::Failure, Kind::Error, Kind::Other];
    let word = |found: regex::Captures<'a>| {
        let (kind, word) = kinds.into_iter().zip(1..).find_map(|(kind, at)| Some((kind, found.get(at)?)))?;
        Some(Word { kind, text: word.as_str(), span: word.range(), count: None })
    };
    let mut words: Vec<Word<'_>> = pattern.captures_iter(line).filter_map(word).collect();
    // From the right, since the end of `passed 2 failed 0` or of `2 passed 0 failed` shows which way it goes.
    let (mut taken, mut next_start) = (None, None);
    for place in (0..words.len()).rev() {
        let last_end = place.checked_sub(1).map(|last| words[last].span.end);
        let is_spoken_for = place > 0 && takes_next_number(line, &words[place - 1], &words[place]);
        let word = &mut words[place];
        let after = count_after(line, word, next_start).filter(|count| Some(count.at) != taken);
        let before = count_before(line, word, last_end).filter(|_| !is_spoken_for);
        let is_own =
            |count: &Count| !regex!(r"[\w:=#]\s*$").is_match(just_before(line, count.at)) && count.is_certain;
        word.count = before.filter(is_own).or(after).or(before);
        (taken, next_start) = (word.count.map(|count| count.at), Some(word.span.start));
        // `num_failed=2` is a count, `test_failed` a name, and `max_errors=10` a setting.
        let lead = just_before(line, word.span.start);
        let is_setting =
            regex!(r"(?i)(?:\b|_)(?:max|maximum|allowed|tolerated|expected|ignore|show|print|on)_(?:num_)?$");
        if lead.ends_with('_') && (is_setting.is_match(lead) || !after.is_some_and(|count| count.is_certain))
        {
            (word.kind, word.count) = (Kind::Other, None);
        }
    }
    words
}

/// Whether the number between two words is the first one's, as in `errors: 0 PASSED`.
fn takes_next_number(line: &str, word: &Word<'_>, next: &Word<'_>) -> bool {
    regex!(r"(?i)^(?:errors?|failures|mismatches)$").is_match(word.text)
        && regex!(r"^[\s:=]+[0-9]+\s+$").is_match(&line[word.span.end..next.span.start])
        && count_before(line, word, None).is_none()
}

fn count(found: &regex::Captures<'_>, offset: usize, is_certain: bool) -> Option<Count> {
    let value = |text: &str| match text.replace([',', '\'', '_'], "").parse().unwrap_or(usize::MAX) {
        // The end of `1 000`.
        0 if text.len() == 3 => 1000,
        number => number,
    };
    let number = found.name("number")?;
    let of = found.name("of").map(|all| value(all.as_str())).or(found.name("percent").map(|_| 100));
    // `0.4%` is more than none.
    let least = found.name("fraction").is_some_and(|digits| !digits.as_str().trim_matches('0').is_empty());
    let at = offset + number.start();
    Some(Count { number: value(number.as_str()).max(least.into()), of, at, is_certain })
}

/// The count of `2 failed`, `2/3 tests passed` or `100% tests passed`.
fn count_before(line: &str, word: &Word<'_>, last_end: Option<usize>) -> Option<Count> {
    let before = just_before(line, word.span.start);
    let found = composed_regex!(format!(
        r"(?i)(?:^|[^\w.+-]|--)(?<number>{COUNT})(?:(?:{OUT_OF})(?<of>{COUNT})|(?:\.(?<fraction>[0-9]+))?(?<percent>%)(?: of)?)?\s+(?<things>{THINGS}\s+(?:have\s+)?)?$"
    ))
    .captures(before)?;
    let (offset, start) = (word.span.start - before.len(), found.name("number")?.start());
    let lead = before[..start].trim_end();
    let is_labelled = regex!(r"(?:\pL|#|\w\s*=)$").is_match(lead)
        && last_end != Some(offset + lead.len())
        && !regex!(r"(?i)\b(?:with|and|but|found|got|had|has|all|only|tests|checks|cases)$").is_match(lead);
    let is_plural = word.text.ends_with(['s', 'S']) && word.kind != Kind::Pass;
    let is_certain = match word.kind {
        // `0.4% error` and `GPU 1 error: 1e-7` are measures.
        Kind::Error if found.name("percent").is_some() && word.text.eq_ignore_ascii_case("error") => false,
        Kind::Error => !regex!(r"^\s*[:=]\s*[-.0-9]").is_match(&line[word.span.end..]),
        Kind::Pass if found.name("things").is_none() => {
            let is_value = lead.ends_with(':') && word.text == "PASSED" && found.name("of").is_none();
            !is_labelled && !is_value && word.text.eq_ignore_ascii_case("passed")
        }
        _ => !is_labelled || is_plural,
    };
    // `GPU 0 FAILED` is a failure, whatever else is counted.
    count(&found, offset, is_certain).filter(|_| is_certain || !is_labelled && word.kind != Kind::Error)
}

/// The count of `Failed: 2`, `passed 2 of 3` or `[  PASSED  ] 2 tests`.
fn count_after(line: &str, word: &Word<'_>, next_start: Option<usize>) -> Option<Count> {
    let after = &line[word.span.end..];
    let found = composed_regex!(format!(
        r#"(?i)^(?:(?<colon>(?:[ _](?:{THINGS}|count|found|detected))?["']?\s*[:=]\s*["']?)|\s*\]?\s+)(?<number>{COUNT})(?:(?:{OUT_OF})(?<of>{COUNT})|(?:\.(?<fraction>[0-9]+))?(?<percent>%))?(?<things>\s+{THINGS}\b)?"#
    ))
    .captures(after)?;
    let rest = &after[found[0].len()..];
    let is_last = regex!(r#"^["']?\s*(?:$|[,;|)\]}(]|\.(?:\s|$)|[\w "']{1,40}[:=])"#).is_match(rest)
        || next_start == Some(line.len() - rest.trim_start().len());
    let (has_colon, is_plural) = (found.name("colon").is_some(), word.text.ends_with(['s', 'S']));
    // `FAILED: 0 != 5` gives a value.
    let is_value = regex!(r"(?i)^(?:\w|[.,][0-9]|\s*(?:[!=]=|[<>≠])|[\s,(]*(?:expected|want|should|vs|instead|is|are|were|correct|right|match)\b)").is_match(rest);
    let is_zero = has_colon && &found["number"] == "0";
    if is_value || !(is_last || has_colon && word.kind != Kind::Pass || is_zero && found[0].contains('=')) {
        return None;
    }
    let is_certain = match word.kind {
        Kind::Pass if is_zero => true,
        Kind::Pass => {
            let is_of_one = regex!(r"(?i)\b(?:test|check|result|verification)\W+$")
                .is_match(just_before(line, word.span.start));
            let is_total = has_colon && !is_of_one || found.name("things").or(found.name("of")).is_some();
            is_total && word.text.eq_ignore_ascii_case("passed")
        }
        Kind::Error if word.text.eq_ignore_ascii_case("error") && !after.starts_with([' ', '_']) => {
            return None;
        }
        Kind::Error if word.text.eq_ignore_ascii_case("error") => {
            return count(&found, word.span.end, true).filter(|_| found[0].to_lowercase().contains("count"));
        }
        _ => has_colon || is_plural,
    };
    count(&found, word.span.end, is_certain)
}
