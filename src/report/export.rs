//! What an export wrote, and how to use it.

use super::Table;
use crate::export::Export;
use crate::text::{count, list, shell_line};

pub(crate) fn render(export: &Export) -> String {
    let mut files = Table::default();
    files.row("options", export.options_file.display());
    export.patch.iter().for_each(|(file, _)| files.row("patch", file.display()));
    files.row("code", list(export.code.iter().map(|file| file.display())));

    let mut text = format!("Exported\n{}\nTo build with stock nvcc:\n", files.0);
    if let Some((file, root)) = &export.patch {
        let elsewhere =
            if root.as_os_str() == "." { String::new() } else { format!(" -d {}", shell_line([root])) };
        text += &format!("  patch -p1 --binary{elsewhere} < {}\n", shell_line([file]));
    }
    let usual = format!("nvcc ... --options-file {}", shell_line([&export.options_file]));
    text += &format!("  {}\n", export.command.as_ref().unwrap_or(&usual));
    if !export.not_portable.is_empty() {
        text += &format!(
            "\nThat build is not the one that was tuned. Stock nvcc cannot be given {}:\n",
            count(export.not_portable.len(), "control")
        );
        text.extend(export.not_portable.iter().map(|control| format!("  {control}\n")));
        text += "To have them all, load the exported cubin with cuModuleLoad, or build with `tune nvcc`.\n";
        text += "Or tune again with --controls portable, which searches only what stock nvcc can be given.\n";
    }
    text
}
