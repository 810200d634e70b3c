//! A winner is applied, or `tune` says that it was not.
