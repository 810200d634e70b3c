//! Keeping a search's scores comparable: each is given in the unit of the first, and must have its label.

use std::collections::BTreeSet;

use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::measure::output::{Score, Unit, may_differ_in_size};
use crate::search::{Attempt, Evaluation, Invalid, Trial};

/// The detail of a trial that has its scale, for a later run to go on with.
const DETAIL: &str = "printed_as";

#[derive(Default)]
pub(crate) struct Scale {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// One for each objective, or none before the first score.
    forms: Vec<Form>,
    running: BTreeSet<usize>,
}

#[derive(Serialize, Deserialize)]
struct Form {
    unit: String,
    label: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    word: String,
}

/// A trial that is under way.
pub(super) struct Place<'a>(&'a Scale, usize);

impl Form {
    fn of(score: &Score) -> Self {
        Self { unit: score.unit.name.clone(), label: score.label.clone(), word: score.word.clone() }
    }

    fn is_plain(&self) -> bool {
        self.unit.is_empty() && self.label.is_empty() && self.word.is_empty()
    }
}

impl Scale {
    /// Takes over the scale of earlier trials.
    pub(super) fn recall(&self, trials: &[Trial]) {
        let forms = trials.iter().find_map(|trial| {
            Vec::deserialize(trial.details.get(DETAIL)?).ok().filter(|all| all.len() == trial.scores().len())
        });
        self.state.lock().forms = forms.unwrap_or_default();
    }

    pub(super) fn noted(&self, evaluation: Evaluation) -> Evaluation {
        let forms = &self.state.lock().forms;
        if forms.iter().all(Form::is_plain) { evaluation } else { evaluation.with(DETAIL, forms) }
    }

    pub(super) fn place(&self, trial: usize) -> Place<'_> {
        self.state.lock().running.insert(trial);
        Place(self, trial)
    }
}

impl Place<'_> {
    /// The scores on the search's scale. An error says that the first trial's was no score at all.
    pub fn measure(self, scores: Vec<Score>) -> Attempt<Vec<f64>> {
        let Self(scale, trial) = self;

        // The earliest trial sets the scale, and not the quickest, so that it does not depend on the jobs.
        let own: Vec<Form> = scores.iter().map(Form::of).collect();
        let is_plain = own.iter().all(Form::is_plain);
        let must_wait = |state: &mut State| {
            !is_plain && state.forms.is_empty() && state.running.first().is_some_and(|first| *first < trial)
        };
        let mut state = scale.state.lock();
        scale.changed.wait_while(&mut state, must_wait);
        if state.forms.is_empty() {
            state.forms = own;
        }
        let pairs = || scores.iter().zip(&state.forms);
        let lacks_label =
            |(score, first): &(&Score, &Form)| score.label.is_empty() && !first.label.is_empty();
        if let Some((_, Form { label, .. })) = pairs().find(lacks_label) {
            return Err(Error::input(format!(
                "the first score was a number called \"{label}\", and trial {trial} printed its score in another way"
            ))
            .note("give --objective the score's own name, or any name for a bare number, so that no other number is taken for it").into());
        }
        pairs().map(|(score, first)| Ok(convert(score, first).map_err(Invalid::NoScore)?)).collect()
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.state.lock().running.remove(&self.1);
        self.0.changed.notify_all();
    }
}

fn convert(score: &Score, first: &Form) -> Result<f64, String> {
    if score.label != first.label {
        return Err(format!(
            "its last line has a number called \"{}\", which the first score was not; name the score with --objective",
            score.label
        ));
    }
    if may_differ_in_size(&score.word, &first.word) {
        return Err(format!(
            "its score is followed by \"{}\", and the first by \"{}\", which may be another unit; print all in one unit",
            score.word, first.word
        ));
    }
    let unit = |name: &str| if name.is_empty() { "no unit".into() } else { format!("the unit {name}") };
    score.unit.convert(score.value, &Unit::named(&first.unit)).ok_or_else(|| {
        let (own, first) = (unit(&score.unit.name), unit(&first.unit));
        format!("its score has {own}, and the first had {first}; print all in one unit")
    })
}
