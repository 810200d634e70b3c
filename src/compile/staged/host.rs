//! Compiling host code once for many candidates.
//!
//! nvcc has the host compiler include each candidate's fatbin, as a block of assembly. Here that
//! block is cut out, so the host object stays the same, and is joined to it by a relocatable link.

use std::path::{Path, PathBuf};

use super::plan::{Kind, Step};
use super::runner::{StepRunner, Stop};
use crate::sys::files;
use crate::text::regex;

/// The ending of preprocessed host code, which is part of a build's fingerprint.
pub(in crate::compile) const HOST_CODE: &str = ".cpp4.ii";

impl StepRunner<'_> {
    /// Compiles the host side of a CUDA source.
    pub(super) fn compile_host(&mut self, step: &Step) -> Result<(), Stop> {
        let object = &step.outputs[0];
        let made = |ending| self.plan.outputs().filter(move |path| path.to_string_lossy().ends_with(ending));
        let fatbins: Vec<&PathBuf> = made(".fatbin.c").collect();
        let (Some(cache), [fatbin], true) =
            (self.compilation.caches.lasting, &fatbins[..], object.starts_with(self.compilation.work))
        else {
            return self.run(step);
        };
        let hash = blake3::hash(object.file_name().unwrap_or_default().as_encoded_bytes()).to_hex();
        let symbol = format!("warptune_fatbin_{}", &hash[..16]);
        let whole = files::read_text(fatbin)?;
        let Some((declarations, assembly)) = split_fatbin(&whole, &symbol) else { return self.run(step) };

        let [object, host_only, data] =
            ["o", "host.o", "fatbin.s"].map(|ending| object.with_extension(ending).display().to_string());
        files::write(fatbin, &declarations)?;
        files::write(Path::new(&data), assembly)?;
        // An unroll factor can change how the launch stubs are laid out in lines, and nothing else.
        let mut included = declarations.into_bytes();
        for stub in made(".stub.c") {
            included.extend(regex!(r"(?m)^# [0-9].*|\s+").replace_all(&files::read_text(stub)?, "").bytes());
        }
        // The assembler reads a file that `.incbin` names, and the key does not hold that.
        let code = files::read(Path::new(step.input(".cudafe1.cpp").unwrap_or_default()))?;
        let reads_more = memchr::memmem::find(&code, b".incbin").is_some();
        let cache = if reads_more { self.compilation.caches.snapshot } else { Some(cache) };
        self.run_cached(&step.replacing(&object, &host_only), cache, &included)?;

        let join = [&step.words[0], "-r", "-nostdlib", &host_only, &data, "-o", &object];
        let join = Step::new(Kind::Link, join.map(String::from).into(), Vec::new());
        if let Err(Stop::Failed) = self.run(&join) {
            // Not every host compiler can do that, and then it has to do all the work each time.
            files::write(fatbin, whole)?;
            return self.run(step);
        }
        Ok(())
    }

    /// Compiles a source that is not CUDA, unless `preprocess_only`.
    pub(super) fn compile_plain(&mut self, step: &Step, preprocess_only: bool) -> Result<(), Stop> {
        let Some(cache) = self.compilation.caches.snapshot else { return self.run(step) };
        let object = step.outputs[0].display().to_string();
        let mut preprocess = step.replacing("-c", "-E").replacing(&object, &format!("{object}{HOST_CODE}"));
        preprocess.kind = Kind::Preprocess;
        self.run_cached(&preprocess, Some(cache), &[])?;
        // The compiler reads the headers again, so its object cannot safely outlast this run.
        if preprocess_only {
            return Ok(());
        }
        self.run_cached(step, Some(cache), &files::read(&preprocess.outputs[0])?)
    }
}

/// Parts nvcc's `.fatbin.c` into C that refers to `symbol`, and assembly that defines it.
fn split_fatbin(text: &str, symbol: &str) -> Option<(String, String)> {
    let start = text.find("\nasm(\n")?;
    let end = start + text[start..].find("\");")? + "\");".len();
    let mut assembly = format!(".globl {symbol}\n.hidden {symbol}\n");
    for line in text[start..end].lines().skip(2).filter(|line| !line.trim().is_empty()) {
        let line = line.trim_end().trim_end_matches(");").strip_prefix('"')?.strip_suffix("\\n\"")?;
        assembly.extend([&line.replace("\\\"", "\"").replace("fatbinData", symbol), "\n"]);
    }
    assembly += ".section .note.GNU-stack,\"\",%progbits\n";
    let rest =
        regex!(r"fatbinData\[[0-9]+\]").replace(&text[end..], "fatbinData[]").replace("fatbinData", symbol);
    assembly.contains(&format!("{symbol}:")).then(|| (format!("{}{rest}", &text[..start]), assembly))
}
