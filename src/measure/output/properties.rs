//! Whatever is printed, the value that is read is right, or it is refused.

use proptest::prelude::*;
use proptest::sample::select;

use super::{Check, TimeRule, Unit, plain, read_scores};

/// How a program prints a time.
#[derive(Clone, Debug)]
struct Style {
    grouper: &'static str,
    mark: &'static str,
    is_indian: bool,
    decimals: usize,
    notation: usize,
    /// With `#` for the time and `@` for its unit.
    line: &'static str,
}

fn styles() -> impl Strategy<Value = Style> {
    let marks = select(vec![
        ("", "."),
        ("", ","),
        (",", "."),
        (".", ","),
        (" ", "."),
        (" ", ","),
        ("\u{a0}", ","),
        ("\u{202f}", ","),
        ("\u{2009}", "."),
        ("'", "."),
        ("’", "."),
        ("_", "."),
    ]);
    let lines = select(vec![
        "Time: # @",
        "Time: #@",
        "\x1b[1;32mTime\x1b(B\x1b[m: \x1b[38:5:2m#\x1b[0m\x1b[K @",
        "Time: # +/- 0.4 @",
        "Time: # @ ± 12 @",
        "Time: (#+-3) @",
        "Time: # @ (std 0.4 @)",
        "Time: # (@), 12.5 GB/s",
        "block 256 # @",
        "N=64: # @",
        "[12:30:01] took # @",
    ]);
    (marks, any::<bool>(), 0..6_usize, 0..8_usize, lines).prop_map(
        |((grouper, mark), is_indian, decimals, notation, line)| Style {
            grouper,
            mark,
            is_indian: is_indian && grouper == ",",
            // `1.234` is read as nearly everyone means it.
            decimals: if grouper == "." { decimals.max(1) } else { decimals },
            notation,
            line,
        },
    )
}

impl Style {
    fn number(&self, value: f64) -> String {
        let text = format!("{value:.*}", self.decimals);
        let (mut whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        let (mut groups, mut size) = (Vec::new(), 3);
        while whole.len() > size {
            groups.insert(0, &whole[whole.len() - size..]);
            whole = &whole[..whole.len() - size];
            size = if self.is_indian { 2 } else { 3 };
        }
        groups.insert(0, whole);
        format!("{}{}{fraction}", groups.join(self.grouper), if fraction.is_empty() { "" } else { self.mark })
    }

    /// The line for a whole `count` of its unit, and that in milliseconds.
    fn print(&self, count: u32) -> (String, f64) {
        let (hours, minutes, seconds) = (count / 3600, count / 60 % 60, self.number(f64::from(count % 60)));
        let zero = if count % 60 < 10 { "0" } else { "" };
        let (text, unit, unit_ms) = match self.notation {
            0 => (format!("{:e}", f64::from(count)).replace('.', self.mark), "ns", 1e-6),
            1 if count >= 60 => (format!("{}m {seconds}", count / 60), "s", 1e3),
            2 => (format!("{hours}h{minutes}m{seconds}"), "s", 1e3),
            3 if count >= 60 => (format!("{} min {seconds}", count / 60), "s", 1e3),
            4 => (format!("{hours:02}:{minutes:02}:{zero}{seconds}"), "s", 1e3),
            1 | 3 => (seconds, "s", 1e3),
            _ => (self.number(f64::from(count)), "us", 1e-3),
        };
        (plain(&self.line.replace('#', &text).replace('@', unit)), f64::from(count) * unit_ms)
    }
}

fn counts() -> impl Strategy<Value = u32> {
    prop_oneof![1..100_u32, 100..2000_u32, 2000..20_000_000_u32]
}

fn is_close(read: f64, meant: f64) -> bool {
    (read / meant - 1.0).abs() < 1e-9
}

proptest! {
    #[test]
    fn a_time_is_right_or_refused(
        style in styles(),
        first in counts(),
        factor in 0.05..20.0_f64,
        pattern in proptest::option::of(select(vec![r"(\d+) ?[mun]?s", r"Time: (\d+)", r"([0-9.]+) ?[mun]?s", r"Time:.*?(\d+) us"])),
    ) {
        let mut rule = TimeRule::new(pattern).unwrap();
        for count in [first, (f64::from(first) * factor).ceil() as u32] {
            let (line, ms) = style.print(count);
            let Ok((reading, learnt)) = rule.read(&line) else { break };
            prop_assert!(is_close(reading.ms, ms), "{line}: {}", reading.ms);
            rule = learnt;
        }
    }

    #[test]
    fn a_group_around_the_whole_time_settles_it(style in styles(), count in counts()) {
        let group = if style.mark == "," { "decimal_comma" } else { "decimal_point" };
        let (line, ms) = Style { line: "Kernel: # @;", ..style }.print(count);
        let read = TimeRule::new(Some(&format!("Kernel: (?<{group}>.*);"))).unwrap().read(&line);
        prop_assert!(read.as_ref().is_ok_and(|(reading, _)| is_close(reading.ms, ms)), "{line}: {read:?}");
    }

    #[test]
    fn a_score_is_right_or_refused(style in styles(), count in counts(), name in select(vec!["time", "score"])) {
        let (line, ms) = style.print(count);
        if let Ok(scores) = read_scores(&line, &[name.into()]) {
            let read = scores[0].unit.convert(scores[0].value, &Unit::named("ms"));
            prop_assert!(read.is_some_and(|read| is_close(read, ms)), "{line}: {scores:?}");
        }
    }

    #[test]
    fn a_bare_or_named_score_keeps_every_digit(value in any::<f64>(), form in select(vec!["#", "score=#", "a 1, Score: # s"])) {
        for text in [format!("{value}"), format!("{value:e}")] {
            prop_assert_eq!(read_scores(&form.replace('#', &text), &["score".into()]).unwrap()[0].value, value);
        }
    }

    #[test]
    fn counts_pass_only_with_a_pass_and_no_failure(
        passed in select(vec![0, 1, 2, 10, 100, 1000]),
        failed in select(vec![0, 0, 0, 1, 2, 10, 100]),
        form in select(vec!["# @", "# tests @", "@: #", "@=#", "@ #", "\"@\": #"]),
        words in select(vec![["passed", "failed"], ["Passed", "Failed"], ["PASSED", "FAILED"], ["passed", "errors"], ["PASS", "FAIL"]]),
        joint in select(vec![" ", ", ", " | ", "; ", "  "]),
        start in select(vec!["", "Summary: ", "== ", "Total: 7 "]),
        is_reversed: bool,
    ) {
        let mut halves = [(passed, words[0]), (failed, words[1])]
            .map(|(count, word)| form.replace('#', &count.to_string()).replace('@', word));
        halves.rotate_left(is_reversed.into());
        let line = format!("{start}{}", halves.join(joint));
        prop_assert_eq!(Check::learn(None, &line).is_ok(), passed > 0 && failed == 0, "{}", line);
    }

    #[test]
    fn no_text_makes_a_reader_panic(
        text in r"(Time|score|passed|failed|min|std|[0-9]{1,4}|[0-9]{3}|e-?9|[-.,:=(\[)+ \n/^_'hms]|±|−|\u{a0}|µs|nan|é|\x1b\[1m){0,16}",
        pattern in proptest::option::of(select(vec![r"(\d+)", r"(.*)", r"(?s)(.{1,5})", r"\d (\S+)(.)?", r"()", r"(\s)"])),
    ) {
        let (text, rule) = (plain(&text), TimeRule::new(pattern).unwrap().summing(true));
        if let Ok((reading, learnt)) = rule.read(&text) {
            prop_assert!(reading.ms > 0.0 && reading.ms.is_finite());
            prop_assert_eq!(learnt.read(&text).map(|(again, _)| again.ms), Ok(reading.ms));
        }
        prop_assert!(read_scores(&text, &["score".into()]).iter().flatten().all(|score| score.value.is_finite()));
        prop_assert!(Check::learn(None, &text).iter().all(|check| check.judge(&text).is_ok()));
    }
}
