//! The order of the modules in src/lib.rs is the order in which they may use each other.

use std::fs;
use std::path::Path;

use regex::Regex;
use walkdir::WalkDir;

#[test]
fn no_module_uses_one_below_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = fs::read_to_string(source.join("lib.rs")).unwrap();
    let [declared, exported, used] =
        [r"(?m)^(?:pub )?mod (\w+);", r"pub use (\w+)([^;]*);", r"\bcrate::(\{|\w+)"]
            .map(|text| Regex::new(text).unwrap());
    let order: Vec<&str> = declared.captures_iter(&root).map(|found| found.extract::<1>().1[0]).collect();
    // A name such as `crate::Arch` counts as the module that exports it.
    let rank = |name: &str| {
        let mut exports = exported.captures_iter(&root).map(|found| found.extract::<2>().1);
        let has_name = |[_, names]: &[&str; 2]| {
            names.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name)
        };
        let place = |module| order.iter().position(|known| *known == module);
        place(name)
            .or_else(|| place(exports.find(has_name)?[0]))
            .unwrap_or_else(|| panic!("crate::{name} names no one module"))
    };

    let (mut checked, mut faults) = (0, Vec::new());
    for path in WalkDir::new(&source).into_iter().map(|entry| entry.unwrap().into_path()) {
        let top = Path::new(path.strip_prefix(&source).unwrap().iter().next().unwrap_or_default())
            .with_extension("");
        let Some(own) =
            order.iter().position(|name| top == Path::new(name) && path.extension() == Some("rs".as_ref()))
        else {
            continue;
        };
        let text = fs::read_to_string(&path).unwrap();
        for found in text
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"))
            .flat_map(|line| used.captures_iter(line))
        {
            checked += 1;
            faults.extend((rank(&found[1]) > own).then(|| format!("{} uses {}", path.display(), &found[0])));
        }
    }
    assert!(checked > 500 && faults.is_empty(), "of {checked}: {faults:#?}");
}
