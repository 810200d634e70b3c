//! What a program gave NVRTC, from which its kernels can be compiled again with other controls.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::compile::Arguments;
use crate::controls::Tool;
use crate::error::Result;
use crate::sys::files;
use crate::target::Arch;
use crate::text::regex;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct NvrtcSource {
    /// The name and the text of each. The first is the one that is compiled.
    files: Vec<(String, String)>,
    options: Vec<String>,
    /// The instances of templates that it asked for.
    pub expressions: Vec<String>,
}

impl NvrtcSource {
    /// Adds a part that the agent has shown with this verb.
    pub(super) fn add(&mut self, verb: &str, text: String) {
        match verb {
            "program" => *self = Self { files: vec![(text, String::new())], ..Self::default() },
            "header" => self.files.push((text, String::new())),
            "option" => self.options.push(text),
            "expression" => self.expressions.push(text),
            _ => self.files.last_mut().into_iter().for_each(|file| file.1.clone_from(&text)),
        }
    }

    /// Writes its files in `folder`, and gives the main one with its options. That is called `name`, since the program's
    /// name for it may be random.
    pub fn unpack(&self, folder: &Path, name: &str, arch: Arch) -> Result<(PathBuf, Arguments)> {
        let main = folder.join(name);
        let is_inside =
            |name: &str| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        let headers = self.files.iter().skip(1).filter(|(name, _)| !name.is_empty() && is_inside(name));
        let main_text = self.files.first().map(|(_, text)| (main.clone(), text));
        for (path, text) in headers.map(|(name, text)| (folder.join(name), text)).chain(main_text) {
            files::create_folder(files::folder_of(&path))?;
            files::write(&path, text)?;
        }
        // A capture may come from anywhere, so it is trusted only with options that write nothing.
        let harmless = regex!(
            r"^(?:-[DUI]\S|--(?:(?:un)?define-macro|include-path)=|--?(?:std|ftz|fmad|prec-div|prec-sqrt|maxrregcount)=[\w+]+$|--?(?:use_fast_math|default-device|device-as-default-execution-space|device-int128|restrict|extra-device-vectorization)$)"
        );
        let kept = self.options.iter().filter(|option| harmless.is_match(option)).cloned();
        let own = [format!("-arch={arch}"), format!("-I{}", folder.display())];
        Ok((main, Arguments::parse(Tool::Nvcc, own.into_iter().chain(kept))))
    }
}
