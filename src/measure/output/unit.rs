//! The units that stand beside numbers.

use serde::{Deserialize, Serialize};

use crate::text::regex;

// Units of time are held in nanoseconds, so that one is an exact multiple of another.
pub(super) const MILLISECOND: f64 = 1e6;
pub(super) const SECOND: f64 = 1e9;
pub(super) const MINUTE: f64 = 60.0 * SECOND;
pub(super) const HOUR: f64 = 60.0 * MINUTE;
pub(super) const DAY: f64 = 24.0 * HOUR;

/// The unit of time that `word` names. A capital `M` is a million, and no minute.
pub(super) fn of_time(word: &str) -> Option<f64> {
    let lower = word.to_lowercase();
    let prefix = ["seconds", "second", "secs", "sec", "s"].iter().find_map(|end| lower.strip_suffix(end));
    Some(match (word, lower.as_str(), prefix) {
        (.., Some("")) => SECOND,
        (.., Some("m" | "milli")) => MILLISECOND,
        (.., Some("u" | "µ" | "μ" | "micro")) => 1e3,
        (.., Some("n" | "nano")) => 1.0,
        ("m", ..) | (_, "mn" | "min" | "mins" | "minute" | "minutes", _) => MINUTE,
        ("h", ..) | (_, "hr" | "hrs" | "hour" | "hours", _) => HOUR,
        ("d", ..) | (_, "day" | "days", _) => DAY,
        _ => return None,
    })
}

/// Whether a word that is not known may yet be a unit of time, as `Sek` and `ticks` may and `rowmajor` may not.
pub(super) fn may_be_of_time(word: &str) -> bool {
    !word.is_ascii()
        || regex!(
            r"(?ix)^(?:.|.s|min|std|sn|dk|uur|or[ae])$ | se[ckg]s?$ | se[ckg][ou]n | san[iy] | minu | milli | mi[ck]ro
            | nano | stund | hora | heure | week | tick | cycle | clock | clk"
        )
        .is_match(word)
}

/// Whether two words that are not known may be units of different sizes, as `V` and `mV` may.
pub(crate) fn may_differ_in_size(one: &str, other: &str) -> bool {
    let is_size = |word: &str| {
        regex!(r"(?i)^(?:hundred|thousand|(?:m|b|tr)illion|lakh|crore|dozen|[mb]l?n|mio|mrd|percent)s?$")
            .is_match(word)
    };
    // As a whole, and as a prefix with the rest.
    let readings = |word: &str| {
        let prefix = regex!(
            r"^(?:(?i:[kmgtp][ie]bi|kilo|mega|giga|tera|peta|centi|milli|micro|nano|pico)|[KMGTP]i?|[kcmµμunpg])"
        );
        [0, prefix.find(word).map_or(0, |prefix| prefix.end())].map(|at| {
            let stem = word[at..].to_lowercase();
            let singular = stem.strip_suffix('s').filter(|it| !it.is_empty()).unwrap_or(&stem);
            (word[..at].to_owned(), singular.to_owned())
        })
    };
    let (ones, others) = (readings(one), readings(other));
    (is_size(one) || is_size(other)) && ones[0] != others[0]
        || ones.iter().any(|(prefix, stem)| {
            !stem.is_empty() && others.iter().any(|other| *stem == other.1 && *prefix != other.0)
        })
}

/// The unit of time that `text` starts with, and where it ends.
pub(super) fn after(text: &str) -> Option<(f64, usize)> {
    let opened = text.trim_start();
    let word = opened.strip_prefix(['(', '[']).unwrap_or(opened);
    let rest = word.trim_start_matches(char::is_alphabetic);
    let word = &word[..word.len() - rest.len()];
    let unit = of_time(word)?;
    // `s=3`, `min: 3` and `min 3 ms, max 4 ms` name the next number.
    let is_name = rest.starts_with(['_', '='])
        || unit >= MINUTE && regex!(r"^(?:\s*=|:\s)").is_match(rest)
        || word.eq_ignore_ascii_case("min")
            && regex!(r"(?i)^\W+[0-9].{0,40}\b(?:max|avg|mean|median)\b").is_match(rest);
    (!is_name).then_some((unit, text.len() - rest.len()))
}

/// The unit of time at the end of a label such as `time (ms):` or `elapsed_ms=`.
pub(super) fn before(text: &str) -> Option<f64> {
    let found = regex!(r#"(?i)(?:[(\[]|\bin |_)(\pL+)[)\]"']?\s*[:=]?\s*$"#).captures(text)?;
    // `time (min)` and `time_min` are more often the least time.
    of_time(&found[1]).filter(|unit| *unit < MINUTE || found[1].len() > 3)
}

/// The unit of a score. Two with the same base can be compared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unit {
    /// As it was printed. It is empty for a bare number.
    pub name: String,
    base: String,
    size: f64,
}

impl Unit {
    /// Any word is a unit, if only of its own kind.
    pub fn named(name: &str) -> Self {
        let base = || name.to_lowercase().trim_end_matches('s').into();
        Self::known(name).unwrap_or_else(|| Self { name: name.into(), base: base(), size: 1.0 })
    }

    /// A unit of time, of data or of work, or any rate.
    pub(super) fn known(name: &str) -> Option<Self> {
        let (over, under) = name.split_once('/').unwrap_or((name, ""));
        let (base, size) = match (of_time(over), amount(over)) {
            (Some(size), _) => ("time".into(), size),
            (_, Some(amount)) => amount,
            _ if under.is_empty() => return None,
            _ => (over.into(), 1.0),
        };
        let (under, divisor) = of_time(under).map_or((under, 1.0), |size| ("time", size / SECOND));
        Some(Self { name: name.into(), base: format!("{base}/{under}"), size: size / divisor })
    }

    pub(super) fn is_time(&self) -> bool {
        self.base.starts_with("time/")
    }

    /// `value` of this unit, in the `other`.
    pub fn convert(&self, value: f64, other: &Self) -> Option<f64> {
        let converted = if self.size == other.size { value } else { value * self.size / other.size };
        (self.base == other.base).then_some(converted)
    }
}

/// The base and the size of such as `GiB` or `TFLOPS`.
fn amount(name: &str) -> Option<(String, f64)> {
    let found = regex!(
        r"^(?:([mµμunkKMGTP])(i)?)?(B|b|%|Hz|W|J|(?i:bytes?|bits?|[b]ps|flops?|ops?|cycles?|items?|elems?))?$"
    )
    .captures(name)?;
    let step: f64 = if found.get(2).is_some() { 1024.0 } else { 1000.0 };
    let base = found.get(3).map_or("", |base| base.as_str());
    let size = match found.get(1).map(|prefix| prefix.as_str()) {
        None if base.is_empty() => return None,
        None => 1.0,
        Some("k" | "K") => step,
        Some("M") => step.powi(2),
        Some("G") => step.powi(3),
        Some("T") => step.powi(4),
        Some("P") => step.powi(5),
        Some(_) if !["W", "J"].contains(&base) => return None,
        Some("m") => 1e-3,
        Some("n") => 1e-9,
        Some(_) => 1e-6,
    };
    let base = match base {
        "B" => "byte".into(),
        "b" => "bit".into(),
        _ => base.to_lowercase().trim_end_matches('s').into(),
    };
    Some((base, size))
}

/// What `1.5k` or `2M` is to be multiplied by.
pub(super) fn multiplier(name: &str) -> Option<f64> {
    amount(name).filter(|(base, _)| base.is_empty()).map(|(_, size)| size)
}
