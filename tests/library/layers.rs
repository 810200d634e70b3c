//! Each module of src/ uses only those before it in lib.rs, and the files of a folder can be put in such an order too.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use lazy_regex::regex;
use walkdir::WalkDir;

type Module = Vec<String>;

/// The code of each module, with no comments, no text in quotes and no unit tests.
fn modules() -> BTreeMap<Module, String> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let paths = WalkDir::new(&source).into_iter().map(|entry| entry.unwrap().into_path());
    let read = |path: std::path::PathBuf| {
        let name =
            path.strip_prefix(&source).unwrap().to_str()?.strip_suffix(".rs")?.trim_end_matches("/mod");
        let module = name.split('/').filter(|_| name != "lib").map(String::from).collect();
        let text = fs::read_to_string(&path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next()?;
        let code = regex!(r#"//.*|"(?:[^"\\\n]|\\.)*""#).replace_all(code, "");
        (name != "main" && !name.ends_with("/tests")).then(|| (module, code.into()))
    };
    paths.filter_map(read).collect()
}

/// The paths in `text` that start with one of `starts`, with each `{a, b}` written out.
fn paths(text: &str, starts: &[&str]) -> Vec<Module> {
    let all = regex!(r"((?:\w+::)+)(\{[^{}]*\}|\w+)").captures_iter(text).map(|found| found.extract().1);
    let written_out = all.flat_map(|[start, ends]| {
        let names = ends.split(['{', ',', '}']).filter_map(|name| name.split_whitespace().next());
        names.map(move |name| format!("{start}{name}").split("::").map(String::from).collect::<Module>())
    });
    written_out.filter(|path| starts.contains(&&*path[0])).collect()
}

fn children<'a>(modules: &'a BTreeMap<Module, String>, parent: &[String]) -> Vec<&'a str> {
    modules
        .keys()
        .filter_map(|it| it.split_last().filter(|(_, above)| *above == parent))
        .map(|(name, _)| &**name)
        .collect()
}

/// The module that defines what `path` names from `here`.
fn resolve(modules: &BTreeMap<Module, String>, mut here: Module, path: &[String]) -> Module {
    for name in path {
        let children = children(modules, &here);
        match name.as_str() {
            "crate" => here.clear(),
            "super" => drop(here.pop()),
            _ if children.contains(&name.as_str()) => here.push(name.clone()),
            _ => {
                let import = paths(&modules[&here], &children).into_iter().find(|it| it.last() == Some(name));
                return import.map_or(here.clone(), |import| resolve(modules, here, &import));
            }
        }
    }
    here
}

/// For each folder, which of its members uses which. Its own mod.rs is the member "mod".
fn uses() -> BTreeMap<Module, BTreeSet<[String; 2]>> {
    let (modules, mut uses) = (modules(), BTreeMap::<_, BTreeSet<_>>::new());
    for (module, code) in modules.iter().filter(|(module, _)| !module.is_empty()) {
        let own_code = regex!(r"(?m)^(?:pub\S* )?(?:use|mod) [^;]*;").replace_all(code, "");
        let words: BTreeSet<&str> = own_code.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        // What a mod.rs only passes on, it does not use.
        let below = paths(code, &children(&modules, module))
            .into_iter()
            .filter(|path| words.contains(&**path.last().unwrap()));
        for path in below.chain(paths(code, &["crate", "super"])) {
            let used = resolve(&modules, module.clone(), &path);
            let shared = module.iter().zip(&used).take_while(|(a, b)| a == b).count();
            let pair = [module, &used].map(|it| it.get(shared).map_or("mod".into(), String::clone));
            uses.entry(module[..shared].into()).or_default().extend((pair[0] != pair[1]).then_some(pair));
        }
    }
    uses
}

#[test]
fn no_module_uses_one_that_comes_after_it() {
    let root = &modules()[&Vec::new()];
    let place =
        |name: &str| root.find(&format!("mod {name};")).unwrap_or_else(|| panic!("lib.rs has no {name}"));
    let uses = &uses()[&Vec::new()];
    let faults = Vec::from_iter(uses.iter().filter(|[user, used]| place(user) < place(used)));
    assert!(uses.len() > 100 && faults.is_empty(), "of {}: {faults:?}", uses.len());
}

#[test]
fn no_files_of_a_folder_use_each_other_in_a_circle() {
    let mut uses = uses();
    assert!(uses[&vec!["pipeline".to_owned()]].contains(&["mod", "confirm"].map(String::from)));
    for pairs in uses.values_mut() {
        // A member that uses none of those that are left, or that none of them uses, is in no circle.
        for _ in 0..pairs.len() {
            let [users, used] =
                [0, 1].map(|side| BTreeSet::from_iter(pairs.iter().map(|pair| pair[side].clone())));
            pairs.retain(|pair| used.contains(&pair[0]) && users.contains(&pair[1]));
        }
    }
    uses.retain(|_, pairs| !pairs.is_empty());
    assert!(uses.is_empty(), "{uses:?}");
}
