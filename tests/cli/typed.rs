//! Parameters, constraints and files as people type and save them.
