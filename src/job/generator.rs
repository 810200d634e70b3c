//! A compiler that is not ours, such as Triton's, in the place of a job's source and launch.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::artifact::Shape;
use crate::controls::{Control, as_config};
use crate::space::Config;

/// The PTX of a kernel, and the shape that it is launched with. Or else why there is none.
pub(crate) type Generated = Result<Arc<(String, Shape)>, String>;

#[derive(Clone)]
pub(crate) struct Generator {
    generate: Arc<dyn Fn(&Config) -> Generated + Send + Sync>,
    known: Arc<Mutex<HashMap<String, Generated>>>,
}

impl Generator {
    /// It is called from several threads at once.
    pub fn new(generate: impl Fn(&Config) -> Generated + Send + Sync + 'static) -> Self {
        Self { generate: Arc::new(generate), known: Arc::default() }
    }

    /// For the parameters among these controls.
    pub fn get(&self, controls: &[Control]) -> Generated {
        let config = as_config(&Vec::from_iter(controls.iter().filter(|it| it.is_macro()).cloned()));
        let known = self.known.lock().get(&config.to_string()).cloned();
        known.unwrap_or_else(|| {
            let generated = (self.generate)(&config);
            self.known.lock().entry(config.to_string()).or_insert(generated).clone()
        })
    }
}

impl fmt::Debug for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Generator")
    }
}
