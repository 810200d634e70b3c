//! The report, as one HTML page that needs nothing else. The template escapes all text.

mod charts;

use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use serde::Deserialize;
use serde_json::{Value, json};

use super::trials::Searched;
use crate::search::{Failures, Trial};
use crate::text::{shell_line, significant};

const LEADERS: usize = 10;
const MOST_OF_A_FAILURE: usize = 1500;

/// `result` is what `--json` prints, or null for a run that did not finish.
pub(super) fn render(result: &Value, searches: &[Searched]) -> Result<String, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_auto_escape_callback(|_| AutoEscape::Html);
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    environment.add_filter("figure", significant);
    environment.add_filter("fixed", |number: f64, decimals: usize| format!("{number:.decimals$}"));
    environment.add_filter("shell", |words: Vec<String>| shell_line(words));
    let subject = &searches[0].result.subject;
    let params = serde_json::from_value::<crate::space::Config>(result["params"].clone()).unwrap_or_default();
    let params = params.iter().map(|(name, value)| {
        json!({"name": name, "value": value.to_string(), "slowdown": result["slowdowns"][name]})
    });
    let context = json!({
        "result": result,
        "subject": subject,
        "params": params.collect::<Vec<_>>(),
        "distributions": distributions(result),
        "searches": searches.iter().map(search).collect::<Vec<_>>(),
        "version": env!("CARGO_PKG_VERSION"),
    });
    environment.render_str(include_str!("report.html"), Serde(&context))
}

fn distributions(result: &Value) -> Vec<Value> {
    let workloads = result["comparison"]["workloads"].as_array().into_iter().flatten().enumerate();
    let arguments = |place: usize| {
        let conditions = &result["conditions"];
        let words =
            place.checked_sub(1).map_or(&conditions["exec_args"], |more| &conditions["more_exec_args"][more]);
        crate::measure::workloads::name(&Vec::<String>::deserialize(words).unwrap_or_default())
    };
    let whole = [
        ("The program".into(), &result["comparison"]),
        ("Its kernels in all".into(), &result["in_place"]["comparison"]),
    ];
    let each = workloads.map(|(place, part)| (format!("The program {}", arguments(place)), part));
    let draw = |(title, comparison): (String, &Value)| {
        let times = |side: &str| Vec::<f64>::deserialize(&comparison[side]).ok();
        let chart = charts::strips([&times("baseline_ms")?, &times("challenger_ms")?])?;
        Some(json!({"title": title, "comparison": comparison, "chart": chart}))
    };
    whole.into_iter().chain(each).filter_map(draw).collect()
}

fn search(Searched { name, result }: &Searched) -> Value {
    let (objective, direction) = &result.objectives()[0];
    let sign = direction.cost(1.0);
    let mut valid: Vec<&Trial> = result.trials().iter().filter(|trial| trial.invalid().is_none()).collect();
    valid.sort_by_key(|trial| trial.at);
    let points: Vec<[f64; 2]> = valid.iter().map(|trial| [trial.at.as_secs_f64(), trial.score()]).collect();
    let baseline = result.baseline().map(Trial::score).or(result.subject["baseline_score"].as_f64());

    valid.sort_by(|a, b| (sign * a.score()).total_cmp(&(sign * b.score())));
    valid.dedup_by_key(|trial| trial.score());
    let has_front = result.objectives().len() > 1;
    let leaders = if has_front { result.front() } else { valid };
    let leaders = leaders.iter().step_by(if has_front { leaders.len().div_ceil(LEADERS).max(1) } else { 1 });
    let leader = |trial: &&Trial| json!({"trial": trial.index(), "scores": trial.scores(), "config": trial.config().to_string()});
    let failure = |group: &Failures| {
        let detail: String = group.detail().chars().take(MOST_OF_A_FAILURE).collect();
        json!({"cause": group.cause, "count": group.count, "trial": group.first.index(), "detail": detail})
    };
    let total =
        |seconds: fn(&Trial) -> Option<f64>| result.trials().iter().filter_map(seconds).reduce(|a, b| a + b);
    json!({
        "name": name,
        "objective": objective,
        "is_total": result.subject["is_total"],
        "objectives": result.objectives().iter().map(|(name, _)| name).collect::<Vec<_>>(),
        "trials": result.trials().len(),
        "chart": charts::progress(&points, sign, baseline.filter(|score| score.is_finite())),
        "leaders": leaders.take(LEADERS).map(leader).collect::<Vec<_>>(),
        "failures": Failures::group(result.trials()).iter().map(failure).collect::<Vec<_>>(),
        "building": total(|trial| trial.details.get("build")?["seconds"].as_f64()),
        "measuring": total(|trial| trial.details.get("gpu_seconds")?.as_f64()),
    })
}
