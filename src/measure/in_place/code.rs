//! Code to launch.

use std::path::Path;

use crate::job::Shape;

#[derive(Clone, Copy)]
pub(crate) struct Code<'a> {
    pub cubin: &'a Path,
    pub mangled: &'a str,
    pub shape: Shape,
}

/// Whose module is meant.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Own = 0,
    Candidate = 1,
}
