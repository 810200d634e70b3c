//! Every trial of a run as CSV.

use std::collections::HashSet;

use indexmap::IndexSet;

use crate::error::{Error, Result};
use crate::search::{SearchResult, Trial};
use crate::space::Value;

/// One search of a run, named as its journal is.
pub(super) struct Searched {
    pub name: &'static str,
    pub result: SearchResult,
}

const FIGURES: [&str; 3] = ["spill_bytes", "registers", "code_bytes"];

/// A spreadsheet would take text that starts like a formula for one.
fn text(text: &str) -> String {
    let is_risky = text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']);
    let plain: String = text.chars().map(|c| if c.is_control() && c != '\n' { ' ' } else { c }).collect();
    if is_risky { format!("'{plain}") } else { plain }
}

fn cell(value: Option<&Value>) -> String {
    value.map_or(String::new(), |value| value.as_str().map_or_else(|| value.to_string(), text))
}

/// Adds a column for each parameter. One whose name is taken gets `param:` before it.
fn with_parameters(mut header: Vec<String>, parameters: &IndexSet<&str>) -> Vec<String> {
    let mut taken: HashSet<String> = header.iter().cloned().collect();
    for parameter in parameters {
        let mut name = text(parameter);
        while taken.contains(&name) || name != *parameter && parameters.contains(name.as_str()) {
            name = format!("param:{name}");
        }
        taken.insert(name.clone());
        header.push(name);
    }
    header
}

pub(super) fn table(searches: &[Searched]) -> Result<Vec<u8>> {
    let trials =
        || searches.iter().flat_map(|search| search.result.trials().iter().map(|trial| (search.name, trial)));
    let parameters: IndexSet<&str> =
        trials().flat_map(|(_, trial)| trial.config().iter().map(|(name, _)| name)).collect();
    let objectives = searches.first().map_or(&[][..], |search| search.result.objectives());
    let figures =
        if trials().any(|(_, trial)| trial.details.contains_key("figures")) { &FIGURES[..] } else { &[] };

    let mut header = Vec::from(["search", "trial", "at", "seconds"].map(String::from));
    header.extend(objectives.iter().map(|(name, _)| format!("score:{name}")));
    header.extend(["invalid", "detail"].iter().chain(figures).map(|name| text(name)));
    let header = with_parameters(header, &parameters);
    let row = |(search, trial): (&str, &Trial)| {
        let mut row = vec![search.to_owned(), trial.index().to_string()];
        row.extend([trial.at, trial.duration()].map(|time| format!("{:.3}", time.as_secs_f64())));
        let score = |place: usize| trial.scores().get(place).map_or(String::new(), f64::to_string);
        row.extend((0..objectives.len()).map(score));
        let invalid = serde_json::json!(trial.invalid());
        row.extend(["cause", "detail"].map(|part| text(invalid[part].as_str().unwrap_or(""))));
        let figure = |name: &str| Some(trial.details.get("figures")?[name].as_u64()?.to_string());
        row.extend(figures.iter().map(|name| figure(name).unwrap_or_default()));
        row.extend(parameters.iter().map(|name| cell(trial.config().get(name))));
        row
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    let fault = |cause: String| Error::failed(format!("cannot make the table of trials: {cause}"));
    let mut rows = [header].into_iter().chain(trials().map(row));
    rows.try_for_each(|row| writer.write_record(row)).map_err(|cause| fault(cause.to_string()))?;
    writer.into_inner().map_err(|cause| fault(cause.to_string()))
}
