//! Run-time choices: parameters that stand in the program's command line, and that no compiler is given.

use std::borrow::Cow;

use regex::Captures;
use serde::{Deserialize, Serialize};

use super::Control;
use crate::space::{Parameter, Value};
use crate::text::placeholders;

/// A [`Control::Choice`] for each, with its value in the baseline.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Choices(Vec<Control>);

impl Choices {
    /// Those of `parameters` that one of `words` names. The baseline has the first value of each.
    pub fn among<'w>(parameters: &[Parameter], words: impl Iterator<Item = &'w String>) -> Self {
        let found = words.flat_map(|word| placeholders().captures_iter(word));
        let names = Vec::from_iter(found.map(|it| it.extract().1).filter(|[dollar, _]| dollar.is_empty()));
        let named = parameters.iter().filter(|parameter| names.contains(&["", &parameter.name]));
        Self(named.filter_map(|it| Some(choice(&it.name, it.values.first()?, it.values.first()?))).collect())
    }

    /// Those that a blob with these `controls` was tuned against.
    pub fn before(controls: &[Control]) -> Self {
        let as_baseline = |control: &Control| match control {
            Control::Choice { name, baseline, .. } => Some(choice(name, baseline, baseline)),
            _ => None,
        };
        Self(controls.iter().filter_map(as_baseline).collect())
    }

    pub fn baseline(&self) -> &[Control] {
        &self.0
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|control| control.name() == name)
    }

    /// The control for each value of a parameter, which is a macro unless it is one of these.
    pub fn controls<'p>(&'p self, parameter: &'p Parameter) -> impl Iterator<Item = Control> + 'p {
        let baseline = self.0.iter().find(|control| control.name() == parameter.name).map(Control::value);
        parameter.values.iter().map(move |value| match &baseline {
            Some(baseline) => choice(&parameter.name, value, baseline),
            None => Control::Macro { name: parameter.name.clone(), value: value.clone() },
        })
    }

    /// `word` with the value that `controls` give each choice in it, or else the baseline's.
    pub fn fill<'w>(&self, word: &'w str, controls: &[Control]) -> Cow<'w, str> {
        placeholders().replace_all(word, |found: &Captures<'_>| {
            let mut choices =
                controls.iter().chain(&self.0).filter(|it| it.is_choice() && found[1].is_empty());
            choices.find(|it| it.name() == found[2]).map_or(found[0].into(), |it| it.value().to_string())
        })
    }

    pub fn fill_all(&self, words: &[String], controls: &[Control]) -> Vec<String> {
        words.iter().map(|word| self.fill(word, controls).into()).collect()
    }
}

fn choice(name: &str, value: &Value, baseline: &Value) -> Control {
    Control::Choice { name: name.into(), value: value.clone(), baseline: baseline.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_parameter_in_plain_braces_is_a_choice() {
        let parameters = ["K", "B", "HOME", "N"].map(|name| Parameter::choice(name, [1, 2]));
        let words = ["--kernel={K}", "{B}x{B}", "${HOME}", "{other}", "N"].map(String::from);
        let choices = Choices::among(&parameters, words.iter());
        let chosen = Vec::from_iter(
            parameters.iter().filter(|it| it.name != "K").flat_map(|it| choices.controls(it).last()),
        );
        assert_eq!(choices.fill_all(&words, &chosen), ["--kernel=1", "2x2", "${HOME}", "{other}", "N"]);
        assert_eq!(Choices::before(&chosen).fill("{B}", &[]), "1");
    }
}
