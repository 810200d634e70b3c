//! PTX, parsed once into functions, blocks and instructions, and the passes that rewrite it.
//!
//! The parser knows the shape of a statement and no instruction set, so it reads the PTX of any release. Every part
//! keeps its place in the text, and all that a rewrite does not touch prints back byte for byte.

mod edits;
mod fact;
mod float;
mod integer;
mod lexer;
mod names;
mod syntax;

mod operations;
mod registers;

mod reads;

mod access;
mod declarations;
mod divide;
mod entry;
mod lines;
mod occupancy;
mod parser;
mod splice;
mod variables;
mod writes;

#[cfg(test)]
mod interpreter;
mod pass;
mod reshape;
mod specialize;

mod passes;
mod read_only;

mod rewrite;

pub(crate) use access::Argument;
pub(crate) use edits::Edits;
pub(crate) use entry::Entry;
pub(crate) use fact::{AXES, Claim, Fact, Subject, is_site_of, split_site};
pub(crate) use float::Float;
pub(crate) use lines::LineUse;
pub(crate) use names::{find_kernel, instance_name, is_template, kernel_name, portable_name};
pub(crate) use occupancy::largest_block;
pub(crate) use pass::{Pass, Target};
pub(crate) use passes::{MissGuard, PASSES, Registers};
pub(crate) use read_only::DistinctPointers;
pub(crate) use reshape::Layout;
pub(crate) use rewrite::Choice;
pub(crate) use specialize::Specialization;
pub(crate) use syntax::Module;
pub(crate) use variables::address_of;
