//! `warptune._native`: the library's calls, with the GIL released while they work. ../warptune/_native.pyi gives their types.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::import_exception;
use pyo3::prelude::*;
use warptune::cli::embedded::{self, Constraint, Generate, JsonStudy, Kernel, Tuning};
use warptune::{CancelToken, Error, ErrorKind, Invalid};

import_exception!(warptune._errors, InputError);
import_exception!(warptune._errors, TuningError);

/// How often a run looks for Ctrl-C.
const TICK: Duration = Duration::from_millis(50);

fn raised(error: Error) -> PyErr {
    match error.kind() {
        ErrorKind::Input => InputError::new_err(error.to_string()),
        ErrorKind::Interrupted => PyKeyboardInterrupt::new_err(()),
        _ => TuningError::new_err(error.to_string()),
    }
}

/// The first exception of a callback that has no way to return one.
#[derive(Clone, Default)]
struct Pending(Arc<Mutex<Option<PyErr>>>);

impl Pending {
    fn keep(&self, error: PyErr) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
    }

    fn check(&self) -> PyResult<()> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take().map_or(Ok(()), Err)
    }

    /// One that has failed allows the config, so that no time goes into looking for another.
    fn constraint(&self, allows: Py<PyAny>, cancel: CancelToken) -> Constraint {
        let pending = self.clone();
        Box::new(move |config| {
            Python::attach(|py| allows.call1(py, (config,))?.is_truthy(py)).unwrap_or_else(|error| {
                pending.keep(error);
                cancel.cancel();
                true
            })
        })
    }
}

#[pyclass]
struct Study {
    study: Mutex<JsonStudy>,
    pending: Pending,
}

impl Study {
    fn with<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&mut JsonStudy) -> T + Send) -> PyResult<T> {
        let result = py.detach(|| work(&mut self.study.lock().unwrap_or_else(PoisonError::into_inner)));
        self.pending.check().map(|()| result)
    }
}

#[pymethods]
impl Study {
    #[new]
    fn new(py: Python<'_>, space: &str, allows: Option<Py<PyAny>>, settings: &str) -> PyResult<Self> {
        let pending = Pending::default();
        let constraint = allows.map(|allows| pending.constraint(allows, CancelToken::new()));
        let study = py.detach(|| JsonStudy::new(space, constraint, settings));
        pending.check()?;
        Ok(Self { study: study.map_err(raised)?.into(), pending })
    }

    fn ask(&self, py: Python<'_>) -> PyResult<Option<(usize, String, Option<String>)>> {
        self.with(py, JsonStudy::ask)
    }

    fn tell(&self, py: Python<'_>, index: usize, scores: Vec<f64>) -> PyResult<()> {
        self.with(py, |study| study.tell(index, Ok(scores)))?.map_err(raised)
    }

    fn fail(&self, py: Python<'_>, index: usize, why: String, is_timeout: bool) -> PyResult<()> {
        let invalid = if is_timeout { Invalid::Timeout(why) } else { Invalid::Crash(why) };
        self.with(py, |study| study.tell(index, Err(invalid)))?.map_err(raised)
    }

    fn is_out_of_time(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, JsonStudy::is_out_of_time)
    }

    fn progress(&self, py: Python<'_>) -> PyResult<(usize, Option<Vec<f64>>)> {
        self.with(py, |study| study.progress())
    }

    fn result(&self, py: Python<'_>) -> PyResult<String> {
        self.with(py, |study| study.result())
    }
}

/// A constraint, what takes the place of the source, and the configs to start from.
type KernelParts = (Option<Py<PyAny>>, Option<Py<PyAny>>, String);

/// The run has a thread of its own, so that this one can show its progress and see Ctrl-C.
#[pyfunction]
fn tune(
    py: Python<'_>,
    words: Vec<OsString>,
    kernel: Option<KernelParts>,
    show: Option<Py<PyAny>>,
) -> PyResult<(String, String, Vec<u8>)> {
    let (pending, cancel, (sender, lines)) =
        (Pending::default(), CancelToken::new(), mpsc::channel::<String>());
    let generator = |generate: Py<PyAny>| -> Generate {
        Box::new(move |config| {
            Python::attach(|py| {
                let generated = generate.call1(py, (config,)).and_then(|it| it.extract(py));
                generated.map_err(|error: PyErr| error.value(py).to_string())
            })
        })
    };
    let kernel = kernel.map(|(allows, generate, starts)| Kernel {
        constraint: allows.map(|allows| pending.constraint(allows, cancel.clone())),
        generate: generate.map(generator),
        starts,
    });
    let (says, stop) = (sender.clone(), cancel.clone());
    let say = show.as_ref().map(|_| Box::new(move |line: &str| drop(says.send(line.into()))) as _);
    let run = thread::Builder::new().stack_size(8 << 20).spawn(move || {
        let _until_it_ends = sender;
        Tuning { words, kernel, lines: say, cancel: stop }.run()
    })?;
    let (show, pending) = (&show, &pending);
    py.detach(move || {
        loop {
            let line = match lines.recv_timeout(TICK) {
                Err(RecvTimeoutError::Disconnected) => break,
                line => line.ok(),
            };
            Python::attach(|py| {
                let shown =
                    show.as_ref().zip(line).map_or(Ok(()), |(show, line)| show.call1(py, (line,)).map(drop));
                if let Err(error) = shown.and_then(|()| py.check_signals()) {
                    cancel.cancel();
                    (!error.is_instance_of::<PyKeyboardInterrupt>(py)).then(|| pending.keep(error));
                }
            });
        }
    });
    let finished =
        py.detach(|| run.join()).map_err(|_| TuningError::new_err("warptune has a fault, and panicked"))?;
    pending.check()?;
    finished.map(|it| (it.json, it.text, it.cubin)).map_err(raised)
}

#[pyfunction]
fn show(py: Python<'_>, path: PathBuf) -> PyResult<(String, String)> {
    py.detach(|| embedded::show(&path)).map_err(raised)
}

#[pyfunction]
fn declare_program(path: PathBuf) {
    embedded::declare_program(path);
}

#[pyfunction]
fn cache_folder() -> PyResult<PathBuf> {
    embedded::cache_folder().map_err(raised)
}

#[pyfunction]
fn toolkit_release(py: Python<'_>, nvcc: Option<PathBuf>, fetches: bool) -> PyResult<String> {
    py.detach(|| embedded::toolkit_release(nvcc, fetches)).map_err(raised)
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Study, cache_folder, declare_program, show, toolkit_release, tune};
}
