//! `tune doctor`

use std::path::PathBuf;
use std::process::ExitCode;

use super::this_process::{FAILED, print};
use crate::doctor::{Finding, Health, examine};
use crate::error::Result;

#[derive(clap::Args)]
pub(super) struct Options {
    /// The compiler to check, in place of the one that is found
    #[arg(long, value_name = "PATH")]
    nvcc: Option<PathBuf>,
    /// Print the findings as one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) fn run(options: &Options) -> Result<ExitCode> {
    let findings = examine(options.nvcc.as_deref());
    let row = |Finding { subject, health, detail }: &Finding| {
        let mark = ["ok", "warning", "FAILED"][*health as usize];
        format!("{mark:<9}{subject:<17}{}\n", detail.replace('\n', &format!("\n{:26}", "")))
    };
    print(&match options.json {
        true => format!("{:#}", serde_json::json!({"checks": findings})),
        false => findings.iter().map(row).collect(),
    })?;
    let has_failed = findings.iter().any(|finding| finding.health == Health::Failed);
    Ok(if has_failed { FAILED.into() } else { ExitCode::SUCCESS })
}
