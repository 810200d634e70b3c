//! nvcc's own list of steps, as `--dryrun` prints it.
//!
//! Arguments move between releases, so a step is known by its tool and by the endings of its files,
//! never by position. A step that is not known makes the whole plan unusable.

use std::collections::HashSet;
use std::env;
use std::path::{Path, PathBuf};

use crate::text::{excerpt, regex, shell_line};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Preprocess,
    /// cudafe++, which takes the device code out of the host's.
    Split,
    /// cicc, from preprocessed source to PTX.
    FrontEnd,
    /// ptxas.
    Assemble,
    Fatbinary,
    /// The host side of a CUDA source, which includes the fatbin.
    HostCompile,
    /// A source that is not CUDA.
    PlainCompile,
    /// nvlink, its stub, the host linker or the archiver.
    Link,
    /// nvcc's own writing of a dependency file.
    Dependencies,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Preprocess => "preprocess",
            Self::Split => "cudafe++",
            Self::FrontEnd => "cicc",
            Self::Assemble => "ptxas",
            Self::Fatbinary => "fatbinary",
            Self::HostCompile | Self::PlainCompile => "host",
            Self::Link => "link",
            Self::Dependencies => "dependencies",
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Step {
    pub kind: Kind,
    /// For a shell, as nvcc would run it.
    pub line: String,
    pub words: Vec<String>,
    /// The main one first.
    pub outputs: Vec<PathBuf>,
}

impl Step {
    /// A step of our own making.
    pub fn new(kind: Kind, words: Vec<String>, outputs: Vec<PathBuf>) -> Self {
        Self { kind, line: shell_line(&words), words, outputs }
    }

    /// The first word with this ending that is not an output.
    pub fn input(&self, ending: &str) -> Option<&str> {
        let is_output = |word: &str| self.outputs.iter().any(|output| output == Path::new(word));
        let mut words = self.words.iter().map(String::as_str);
        words.find(|word| word.ends_with(ending) && !word.starts_with('-') && !is_output(word))
    }

    /// The same step with one word in place of another.
    pub fn replacing(&self, old: &str, new: &str) -> Self {
        let words = self.words.iter().map(|word| if word == old { new } else { word }.to_owned()).collect();
        let replace = |output: &PathBuf| if output == Path::new(old) { new.into() } else { output.clone() };
        Self::new(self.kind, words, self.outputs.iter().map(replace).collect())
    }
}

fn value<'a>(words: &'a [String], option: &str) -> Option<&'a str> {
    let attached = words.iter().find_map(|word| word.strip_prefix(option)?.strip_prefix('='));
    attached.or_else(|| words.windows(2).rfind(|pair| pair[0] == option).map(|pair| pair[1].as_str()))
}

#[derive(Debug, Default)]
pub(super) struct Plan {
    pub environment: Vec<(String, String)>,
    pub steps: Vec<Step>,
    /// What nvcc said besides, such as warnings about its options.
    pub remarks: String,
}

impl Plan {
    /// The error says what was not understood.
    pub fn parse(listing: &str) -> Result<Self, String> {
        let mut plan = Self::default();
        for line in listing.lines() {
            let Some(line) = line.strip_prefix("#$ ") else {
                plan.remarks.extend([line, "\n"]);
                continue;
            };
            if let Some(found) = regex!(r"^(\w+)=(.*)").captures(line) {
                plan.environment.push((found[1].into(), found[2].into()));
            } else if let Some(file) = line.strip_prefix("-- Filter Dependencies -- > ") {
                plan.steps.push(Step::new(Kind::Dependencies, Vec::new(), vec![file.trim().into()]));
            } else if !line.starts_with("rm ") {
                let start = || excerpt(line).chars().take(100).collect::<String>();
                let unknown = || format!("nvcc has a step that is not known here: {}", start());
                plan.steps.push(step(line).ok_or_else(unknown)?);
            }
        }
        let mut made = HashSet::new();
        let steps = plan.steps.iter().filter(|step| step.kind != Kind::Dependencies);
        if let Some(twice) = steps.flat_map(|step| &step.outputs).find(|output| !made.insert(*output)) {
            let name = twice.file_name().unwrap_or_default().display();
            return Err(format!("two sources with one name would both make {name}"));
        }
        Ok(plan)
    }

    pub fn outputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.steps.iter().flat_map(|step| &step.outputs)
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.steps.iter().any(|step| step.kind == kind)
    }

    /// Whether ptxas sees all of a kernel's code at once, with no later link and no debug mode.
    pub fn is_whole_program(&self) -> bool {
        let separate = ["--compile-only", "-c", "--device-c", "-ewp", "--extensible-whole-program"];
        let debug = ["-g", "--device-debug"];
        let device_steps = self.steps.iter().filter(|it| matches!(it.kind, Kind::FrontEnd | Kind::Assemble));
        let mut words = device_steps.flat_map(|step| &step.words).map(String::as_str);
        !words.any(|word| separate.contains(&word) || debug.contains(&word))
    }

    /// The file that a step runs.
    pub fn program(&self, step: &Step) -> Option<PathBuf> {
        let variable = |name: &str| {
            let set = self.environment.iter().rfind(|(set, _)| set == name);
            set.map(|(_, value)| value.clone()).or_else(|| env::var(name).ok())
        };
        let expand = |found: &regex::Captures<'_>| variable(&found[1]).unwrap_or_default();
        let program = regex!(r"\$(\w+)").replace_all(step.words.first()?, expand);
        env::split_paths(&variable("PATH")?).map(|folder| folder.join(&*program)).find(|file| file.is_file())
    }
}

fn step(line: &str) -> Option<Step> {
    let words = shlex::split(line)?;
    let has = |flag: &str| words.iter().any(|word| word == flag);
    let ends = |ending: &str| words.iter().any(|word| word.ends_with(ending) && !word.starts_with('-'));
    let module_id = if has("--gen_module_id_file") { "--module_id_file_name" } else { "" };
    let output_if_any: &[&str] = if has("-o") { &["-o"] } else { &[] };
    let lto = regex!(r"^--?(?:[a-z]+-)*(?:o?lto(?:ir)?|optix)(?:-[a-z]+)*$");
    let of_cicc = ["-o", "--gen_c_file_name", "--stub_file_name", "--gen_device_file_name", module_id];
    let (kind, output_options): (Kind, &[&str]) = match Path::new(words.first()?).file_name()?.to_str()? {
        "cudafe++" => (Kind::Split, &["--gen_c_file_name", module_id]),
        // With link-time optimisation the code comes from NVVM's own form, not from the PTX.
        "cicc" if words.iter().any(|word| lto.is_match(word)) => return None,
        "cicc" => (Kind::FrontEnd, &of_cicc),
        "ptxas" => (Kind::Assemble, output_if_any),
        "fatbinary" => (Kind::Fatbinary, &["--create", "--embedded-fatbin"]),
        "nvlink" => (Kind::Link, &["-o"]),
        name if name == "ar" || name.ends_with("-ar") || name.ends_with("-print-prog-name=ar`") => {
            (Kind::Link, &[])
        }
        _ if has("-E") && has("-x") => (Kind::Preprocess, output_if_any),
        _ if has("-c") && has("-x") && ends(".cudafe1.cpp") => (Kind::HostCompile, &["-o"]),
        _ if has("-c") && has("-x") && ends("link.stub") => (Kind::Link, &["-o"]),
        _ if has("-c") && has("-x") => (Kind::PlainCompile, &["-o"]),
        _ if has("-o") && (has("-Wl,--start-group") || ends(".o")) => (Kind::Link, &["-o"]),
        _ => return None,
    };
    let named = output_options.iter().filter(|option| !option.is_empty());
    let outputs: Vec<PathBuf> = named.filter_map(|option| value(&words, option)).map(PathBuf::from).collect();
    let is_known = output_options.is_empty() || !outputs.is_empty();
    is_known.then(|| Step { kind, line: line.into(), words, outputs })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_are_known_wherever_their_arguments_stand() {
        let listing = r#"nvcc warning : something
#$ CICC_PATH=/cuda/nvvm/bin
#$ rm /w/a_dlink.reg.c
#$ "$CICC_PATH/cicc" --gen_module_id_file --module_id_file_name "/w/a.module_id" "/w w/a.cpp1.ii" --simt-only -o "/w/a.ptx"
#$ fatbinary --create="/w/a.fatbin" -64 "--image3=kind=elf,sm=90,file=/w/a.cubin" --embedded-fatbin="/w/a.fatbin.c" --device-c"#;
        let plan = Plan::parse(listing).unwrap();
        assert_eq!(plan.remarks, "nvcc warning : something\n");
        assert_eq!(plan.steps[0].input(".ii"), Some("/w w/a.cpp1.ii"));
        let outputs: Vec<_> = plan.outputs().map(|path| path.to_str().unwrap()).collect();
        assert_eq!(outputs, ["/w/a.ptx", "/w/a.module_id", "/w/a.fatbin", "/w/a.fatbin.c"]);
    }

    #[test]
    fn one_unknown_step_spoils_the_plan() {
        let why = Plan::parse("#$ ptxas a.ptx -o a.cubin\n#$ newtool a.cubin -o b.cubin").unwrap_err();
        assert!(why.contains("newtool"));
    }
}
