//! Dividing floats and taking their square roots with no branch, so that the instructions around them can overlap.
//!
//! ptxas ends each such operation in a branch to its rare cases, among which is a dividend of zero, and schedules nothing
//! across that. Here a whole stretch of code is run with quick forms that check their own results, and has one branch:
//!
//! ```text
//! { save what it overwrites; the stretch with quick forms; @right bra done; restore; the stretch as it was; done: }
//! ```

mod products;
mod quick;
mod stretch;

use std::collections::HashSet;

use crate::ptx::edits::Edits;
use crate::ptx::lexer::on_one_line;
use crate::ptx::pass::{Pass, Place, Scope, Target, is_between, values};
use crate::space::Value;
use quick::Quick;
use stretch::{Stretch, stretches};

pub(super) struct Division;

impl Pass for Division {
    fn name(&self) -> &'static str {
        "division"
    }

    fn target(&self) -> Target {
        Target::Kernel
    }

    /// The fewest operations for which a stretch is rewritten.
    fn values(&self) -> Vec<Value> {
        values([1, 2, 4])
    }

    fn accepts(&self, value: &Value) -> bool {
        is_between(value, 1, 1024)
    }

    fn usual_count(&self) -> f64 {
        0.35
    }

    fn copies_code(&self) -> bool {
        true
    }

    fn describe(&self, site: &str, value: &Value) -> String {
        let place = match value.as_i64() {
            Some(1) => String::new(),
            _ => format!(", where {value} or more come together"),
        };
        format!("divide and take square roots without branches in the kernel {site}{place}")
    }

    fn places<'s>(&self, scope: &'s Scope<'_>) -> Vec<Place<'s>> {
        let place = scope.kernel().and_then(|kernel| {
            let most = stretches(scope.module.text, scope.function).iter().map(Stretch::operations).max()?;
            Some(Place { ceiling: Some(most), ..kernel })
        });
        Vec::from_iter(place)
    }

    fn apply(&self, scope: &Scope<'_>, _: &Place<'_>, fewest: &Value, edits: &mut Edits) {
        let (text, own) = (scope.module.text, scope.unused_name("%warptune_quick"));
        let is_wanted = |stretch: &Stretch<'_>| Some(stretch.operations()) >= fewest.as_i64();
        let blocks = scope.function.blocks.iter();
        let unfused: HashSet<usize> =
            blocks.flat_map(|block| products::unfused(&block.instructions)).map(|it| it.span.start).collect();
        unfused.iter().for_each(|start| edits.after(start + "mul".len(), ".rn".into()));
        for stretch in stretches(text, scope.function).into_iter().filter(is_wanted) {
            let (span, right, mut quick) = (stretch.span(), format!("{own}_right"), Edits::default());
            for instruction in stretch.code {
                let place = instruction.span.start - span.start..instruction.span.end - span.start;
                if let Some(form) = Quick::of(instruction) {
                    quick.replace(place, form.code(&own, &right));
                } else if unfused.contains(&instruction.span.start) {
                    quick.after(place.start + "mul".len(), ".rn".into());
                }
            }
            let quick = on_one_line(&quick.print(&text[span.clone()]), str::to_owned);
            let (mut save, mut restore) = (String::new(), String::new());
            for (place, (name, kind)) in stretch.overwritten.iter().enumerate() {
                let saved = format!("{own}_saved{}_{place}", span.start);
                save += &format!(" .reg .{kind} {saved}; mov.{kind} {saved}, {name};");
                restore += &format!(" mov.{kind} {name}, {saved};");
            }
            let done = format!("${}_done{}", &own[1..], span.start);
            let start = format!(
                "{{ .reg .pred {right}; mov.pred {right}, 1;{save} {quick} @{right} bra {done};{restore} "
            );
            edits.before(span.start, start);
            edits.after(span.end, format!(" {done}: }}"));
        }
    }
}

#[cfg(test)]
mod tests;
