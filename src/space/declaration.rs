//! A parameter as people type it: `NAME = a, b, c`.

use super::parameter::MAX_VALUES;
use super::{Parameter, Value};
use crate::error::{Error, Result};
use crate::text::{composed_regex, excerpt, regex};

const AS_TEXT: &str = r#"to keep it as text, quote it in a list, as in NAME=["a,b", "1:8"]"#;

impl Parameter {
    /// Reads `NAME = a, b, c`, where `low..high` stands for each whole number from one to the other.
    /// The list may be in brackets, and there a value in quotes is text.
    pub(crate) fn from_declaration(text: &str) -> Result<Self> {
        let Some((name, list)) = text.split_once('=') else {
            let text = excerpt(text);
            return Err(Error::input(format!("`{text}` declares no values; write NAME = 1, 2, 4")));
        };
        let (name, list) = (name.trim(), list.trim().trim_end_matches(','));
        let refuse = |what: &str| Error::input(format!("the parameter {name} has {what}"));
        if regex!(r"^<\s*[-.\w][^<>]*(?:,|\.\.)[^<>]*>$").is_match(list) {
            return Err(Error::input(format!("the values of the parameter {name} are between < and >"))
                .note("write the list without them, or between [ and ]")
                .note(AS_TEXT));
        }
        let inside = inside_brackets(list);
        let (items, mut values) = (split(inside.unwrap_or(list), inside.is_some()), Vec::new());
        for &item in &items {
            if values.len() > MAX_VALUES {
                break;
            } else if let Some(range) = range(name, item) {
                range.check()?;
                values.extend_from_slice(&range.values);
            } else if item.is_empty() {
                return Err(refuse("an empty value between two commas"));
            } else if inside.is_some() && regex!(r#"^(?:"[^"]*"|'[^']*')$"#).is_match(item) {
                values.push(item[1..item.len() - 1].into());
            } else if let Some(advice) = slip(item, items.len() == 1, inside.is_some()) {
                return Err(refuse(&format!("the value `{}`", excerpt(item))).note(advice).note(AS_TEXT));
            } else {
                values.push(Value::from_typed(item));
            }
        }
        let parameter = Self::choice(name, values);
        parameter.check()?;
        Ok(parameter)
    }
}

/// What is in the brackets around a list. Those of `[a-z]`, `(a+b)` or a JSON object are part of one value.
fn inside_brackets(list: &str) -> Option<&str> {
    let is_enclosed = regex!(r"(?s)^(?:\[.*\]|\(.*\)|\{.*\})$").is_match(list);
    let inside = (is_enclosed && split(list, true).len() == 1).then(|| list[1..list.len() - 1].trim())?;
    let is_list = regex!(r#"(?s),|^["']|^[-\d.:;=eE\s]*$|\brange\("#).is_match(inside);
    (is_list && !regex!(r#"^\{\s*"[^"]*"\s*:"#).is_match(list)).then(|| inside.trim_end_matches(','))
}

/// Splits at each comma that is not within brackets, or within quotes if those count.
fn split(list: &str, has_quotes: bool) -> Vec<&str> {
    let tokens = match has_quotes {
        true => regex!(r#""[^"]*"|'[^']*'|\w<[\w:* ]+,[\w:*, ]+>|[,()\[\]{}]"#),
        false => regex!(r"\w<[\w:* ]+,[\w:*, ]+>|[,()\[\]{}]"),
    };
    let (mut items, mut start, mut depth) = (Vec::new(), 0, 0_usize);
    for token in tokens.find_iter(list) {
        match token.as_str() {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth = depth.saturating_sub(1),
            "," if depth == 0 && items.len() <= MAX_VALUES => {
                items.push(list[start..token.start()].trim());
                start = token.end();
            }
            _ => {}
        }
    }
    items.extend((!list.is_empty()).then(|| list[start..].trim()));
    items
}

/// The values of `1..8`, or of Python's `range(1, 9)`.
fn range(name: &str, item: &str) -> Option<Parameter> {
    if let Some(found) = regex!(r"^(-?\d+) *\.\.=? *(-?\d+)$").captures(item) {
        return Some(Parameter::range(name, found[1].parse().ok()?..=found[2].parse().ok()?, 1));
    }
    let call = item.strip_prefix("list(").and_then(|rest| rest.strip_suffix(')')).unwrap_or(item);
    let numbers = call.strip_prefix("range(")?.strip_suffix(')')?.split(',');
    let numbers: Vec<i64> = numbers.map(|it| it.trim().parse().ok()).collect::<Option<_>>()?;
    let (start, stop, step) = match numbers[..] {
        [stop] => (0, stop, 1),
        [start, stop] => (start, stop, 1),
        [start, stop, step] if step != 0 => (start, stop, step),
        _ => return None,
    };
    let numbers = std::iter::successors(Some(start), |number| number.checked_add(step));
    Some(Parameter::choice(name, numbers.take_while(|it| if step > 0 { *it < stop } else { *it > stop })))
}

/// What to write instead, if `item` seems to be meant as several values.
fn slip(item: &str, is_alone: bool, is_in_brackets: bool) -> Option<&'static str> {
    let has_other_separator = regex!(r"^[-+.\d]\S*\s|^[-+.\d]*(?:\.\.|…)|^[-+.\d]+[;|]|[，；、]")
        .is_match(item)
        || is_alone && regex!(r"^[\w.: ]+(?:;[\w.: ]+)+;?$").is_match(item);
    if has_other_separator || is_like_range(item, is_alone) || is_like_series(item) {
        Some("separate values with commas, and write a range as 1..8, or with a step as range(0, 65, 8)")
    } else if item.contains(',') || regex!(r"\brange\(|^[\[({][-.\d]+$|^[-.\d]+[\])}]$").is_match(item) {
        Some(
            "a list is numbers, words and ranges with commas between them, and at most one pair of brackets around it",
        )
    } else {
        (is_in_brackets && item.contains(['"', '\''])).then_some("put a comma between values in quotes")
    }
}

/// As `1/2/4`, `1->8` and `64K-256K` are, and a fraction or a date is not.
fn is_like_series(item: &str) -> bool {
    const PLAIN: &str = r"(?:0|[1-9]\d*)(?:\.\d+)?";
    const MARKED: &str = r"(?:0x[0-9a-f]+|\d+(?:\.\d+)?(?:[kmg]i?b?|[ul]+|f))";
    let pattern = composed_regex!({
        let any = format!("(?:{PLAIN}|{MARKED})");
        format!(
            r"(?ix)^(?: -?{any} (?:-+>|=>|→|to|\.\.[.=]?) -?{any} | {any} (?:[-/]{any}){{2,}}
            | {any} [-–~:] {MARKED} | {MARKED} [-–~:] {any} )$"
        )
    });
    pattern.is_match(item)
        && !regex!(r"^(?:19|20)\d\d(?:[-/]\d\d?){2}$|^(?:\d\d?[-/]){2}(?:19|20)\d\d$").is_match(item)
}

/// As `1:8` and `64-256` are, and a date, `09:30` and `16:9` among others are not.
fn is_like_range(item: &str, is_alone: bool) -> bool {
    let pattern = regex!(
        r"(?x)^(-?(?:0|[1-9]\d*)(?:\.\d+)?(?:e-?\d+)?) (?: [-–~] | :(?:[-.\d]+:)?? )
               (-?(?:0|[1-9]\d*)(?:\.\d+)?(?:e-?\d+)?) (:-?[.\d]+)?$"
    );
    let is_month = regex!(r"^\d{4}-1[012]$").is_match(item);
    pattern.captures(item).is_some_and(|ends| {
        is_alone && !is_month || ends[1].parse::<f64>().ok() < ends[2].parse::<f64>().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn declarations_take_lists_and_ranges() {
        let parameter = Parameter::from_declaration(" N = 1..3, 8,unsigned int, ").unwrap();
        assert_eq!(*parameter.values, [1.into(), 2.into(), 3.into(), 8.into(), "unsigned int".into()]);
        for text in ["N", "N=", "N=1,,2", "N=1 2 4", "N=4..1", "N=1...4", "=1", "N=[]", "N=range(4,1)"] {
            assert!(Parameter::from_declaration(text).is_err(), "{text}");
        }
    }

    proptest::proptest! {
        #[test]
        fn any_text_is_refused_or_gives_values(list in r#"([-,.:;"'<> ()\[\]{}]|[0-9]{1,20}|a|é|range\(){0,12}"#) {
            if let Ok(parameter) = Parameter::from_declaration(&format!("N={list}")) {
                proptest::prop_assert!(!parameter.values.is_empty());
            }
        }
    }
}
