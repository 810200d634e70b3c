//! A blob as text that diffs well: its controls and guards, each on a line, with no code.

use serde_json::Value;

use crate::error::{Error, Result};
use crate::sys::files;

const FORMAT: &str = "warptune-controls";
const FORMAT_VERSION: u64 = 1;
/// The members that are written on one line, or if they are lists of objects, each item on one.
const ONE_LINE: [&str; 10] = [
    "controls",
    "guard",
    "variant",
    "measured",
    "files",
    "sources",
    "nvcc_options",
    "exec_args",
    "more_exec_args",
    "kernel_parameters",
];

/// `contents` are those of a blob.
pub(super) fn write(contents: Value) -> String {
    let mut all = serde_json::Map::from_iter([
        ("format".into(), FORMAT.into()),
        ("version".into(), FORMAT_VERSION.into()),
    ]);
    all.extend(contents.as_object().cloned().unwrap_or_default());
    laid_out(&all.into(), "", false) + "\n"
}

fn laid_out(value: &Value, indent: &str, is_short: bool) -> String {
    let inner = &format!("{indent}  ");
    let (lines, [open, close]): (Vec<String>, _) = match value {
        Value::Array(items) if items.iter().any(Value::is_object) || !is_short && !items.is_empty() => {
            (items.iter().map(|item| laid_out(item, inner, is_short)).collect(), ['[', ']'])
        }
        Value::Object(members) if !is_short && !members.is_empty() => {
            let line = |(name, member): (&String, &Value)| {
                format!("{}: {}", Value::from(&**name), laid_out(member, inner, ONE_LINE.contains(&&**name)))
            };
            (members.iter().map(line).collect(), ['{', '}'])
        }
        _ => return value.to_string(),
    };
    format!("{open}\n{inner}{}\n{indent}{close}", lines.join(&format!(",\n{inner}")))
}

/// The contents of a blob, if a file with these `bytes` is meant to be in this form.
pub(super) fn read(bytes: &[u8]) -> Option<Result<Value>> {
    let text = Some(files::decode(bytes)).filter(|text| text.contains(&format!("\"{FORMAT}\"")))?;
    Some(files::parse_json(&text).and_then(|contents: Value| {
        match contents["version"].as_u64() {
            Some(FORMAT_VERSION) => Ok(contents),
            _ => Err(Error::input(format!(
                "the text has format version {}, and this warptune reads version {FORMAT_VERSION}",
                contents["version"]
            ))
            .note("update warptune")),
        }
    }))
}
